"""The examples of docs/templates.md give what the page says, through a gateway."""

import json
import re
from pathlib import Path
from urllib.parse import urlencode

import pytest

from gateway.templates.functions import FUNCTIONS
from tests.virtual import Service, Simulated, virtual

PAGE = (Path(__file__).parents[2] / "docs/templates.md").read_text()
REQUEST = json.loads(re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1])
EXAMPLES = [
    (source.strip().replace("\\|", "|"), result)
    for _, source, result in re.findall(r"\| (`+)(.+?)\1 \| `([^`]+)` \|", PAGE.partition("## Syntax")[2])
]


def as_written(text):
    return json.dumps(json.loads(text, parse_float=lambda digits: f"number {digits}"))


@pytest.mark.parametrize(("source", "result"), EXAMPLES)
@virtual
async def test_an_example_gives_its_result(source, result):
    route = {"path": "/", "methods": "POST", "compose": {"a": {"upstream": "up", "path": "/"}}}
    gateway = Simulated(f"routes: [{json.dumps(route | {'response': ['{{ ' + source + ' }}']})}]", up=Service({}))
    response = await gateway.get(f"/?{urlencode(REQUEST['query'])}", "POST", {}, json.dumps(REQUEST["body"]).encode())
    assert as_written(response.body) == as_written(f"[{result}]")


def test_every_function_has_an_example():
    assert FUNCTIONS.keys() <= {name for source, _ in EXAMPLES for name in re.findall(r"(\w+)\(", source)}

import json
import re
import runpy
import textwrap

import jsonschema
import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

import gateway.resilience
from gateway.cli import app
from gateway.config import load_config
from gateway.tools.findings import findings
from tests.command import command
from tests.paths import ROOT
from tests.virtual import virtual
from tests.wire import reply

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def blocks(language, pages=PAGES):
    found = [
        (page, text) for page in pages for text in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    return [pytest.param(text, id=page.stem) for page, text in found]


@pytest.fixture(scope="module")
def schema():
    return jsonschema.Draft202012Validator(json.loads(command("schema").stdout))


@pytest.mark.parametrize("text", blocks("yaml"))
def test_every_yaml_example_loads_and_fits_the_schema(text, tmp_path, schema):
    (tmp_path / "gateway.yaml").write_text(text)
    (tmp_path / ".env").write_text("ADMIN_TOKEN=sixteen-characters\nREDIS_URL=redis://127.0.0.1")
    (tmp_path / "partners.yaml").write_text(f"{{version: 1, keys: [{{sha256: {'a' * 64}}}]}}")
    (tmp_path / "catalog.yaml").write_text("{openapi: 3.1.0, paths: {/products: {get: {}}}}")
    config = load_config(tmp_path / "gateway.yaml")
    assert [each for each in findings(config) if config.routes] == []
    schema.validate(YAML(typ="safe").load(text))


@pytest.mark.parametrize("text", blocks("yaml", [ROOT / "docs/recipes.md"]))
def test_every_recipe_passes_a_strict_check(text, tmp_path):
    (tmp_path / "gateway.yaml").write_text(text)
    result = CliRunner().invoke(app, ["check", "--strict", str(tmp_path / "gateway.yaml")])
    assert result.exit_code == 0, result.output


def test_the_schema_refuses_what_the_loader_does(schema):
    for upstream in ({"urls": "http://a", "timeout": 5}, {"urls": "http://a", "timout": "5s"}, {}):
        assert not schema.is_valid({"version": 1, "upstreams": {"a": upstream}})


@pytest.mark.parametrize(
    "keys",
    [
        {"defaults": {"route": {"dedline": "3s"}}},
        {"defaults": {"upstream": {"timeout": 5}}},
        {"defaults": {"upstream": {"urls": "http://a"}}},
        {"steps": {"user": {"pth": "/"}}},
    ],
)
def test_the_schema_checks_defaults_and_named_steps(schema, keys):
    assert not schema.is_valid({"version": 1, **keys})


def test_each_of_the_storefronts_files_fits_the_schema(schema):
    for file in (ROOT / "examples/storefront").rglob("*.yaml"):
        if file.parent.name != "tests":
            schema.validate(YAML(typ="safe").load(file))


@pytest.mark.parametrize("text", blocks("python", sorted(ROOT.glob("docs/policies/*.md"))))
@virtual
async def test_every_policy_example_runs(text):
    async def call(key):
        return key

    names = {**vars(gateway.resilience), "call": call, "get_price": call}
    exec(f"async def example():\n{textwrap.indent(text, '    ')}    return locals()", names)
    made = await names["example"]()
    assert {await made[name]("tea") for name in re.findall(r"(\w+) = protect", text) if name != "flaky"} <= {"tea"}


async def test_the_sidecar_protects_a_programs_calls(serve, upstream, monkeypatch):
    answers = iter([reply(503), reply(200, b"paid")])

    async def flaky(message, peer):
        return next(answers)

    payments = await upstream(flaky)
    monkeypatch.setenv("PAYMENTS_URL", payments.url)
    monkeypatch.setenv("PAYMENTS_KEY", "key")
    (text,) = blocks("yaml", [ROOT / "docs/policies/README.md"])[0].values
    answer = await (await serve(text[text.index("upstreams:") :])).get("/payments/7")
    sent = payments.requests[1]
    assert answer.body == b"paid"
    assert sent.target == "/7"
    assert sent["authorization"] == "Bearer key"
    assert [name for name, _ in sent.fields if name.startswith(b"x-forwarded")] == []


def test_the_guides_show_the_tested_storefront(tmp_path):
    load, pages = YAML(typ="safe").load, [ROOT / "docs/composition.md", ROOT / "docs/calling-apis.md"]
    page, cart = (load(block.values[0]) for block in blocks("yaml", pages))
    shown = page | {"upstreams": page["upstreams"] | cart["upstreams"], "routes": page["routes"] + cart["routes"]}
    checkout = load(blocks("yaml", [ROOT / "docs/policies/undo.md"])[0].values[0])
    shown |= {"upstreams": shown["upstreams"] | checkout["upstreams"], "routes": shown["routes"] + checkout["routes"]}
    (tmp_path / "shown.yaml").write_text(json.dumps(shown))
    guides, example = load_config(tmp_path / "shown.yaml"), load_config(ROOT / "examples/storefront/gateway.yaml")
    assert guides.upstreams == example.upstreams
    assert {route.name: route for route in guides.routes} == {route.name: route for route in example.routes}


@pytest.mark.parametrize("script", ["tools/reference.py", "tools/api_reference.py"])
def test_a_generated_reference_is_current(script):
    tool = runpy.run_path(ROOT / script)
    assert tool["PAGE"].read_text() == tool["reference"](), f"run {script}"


@pytest.mark.parametrize("index", ["README.md", "docs/policies/README.md"])
def test_every_page_is_in_its_index(index):
    file = ROOT / index
    linked = {(file.parent / path).resolve() for path in re.findall(r"\]\(([^)#]+)", file.read_text())}
    folder = ROOT / "docs" if file.parent == ROOT else file.parent
    assert set(folder.glob("*.md")) - linked - {file} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

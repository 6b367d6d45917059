"""Single changes to the examples, and what clients and upstreams see of each under their tests and drills.

`python -m tests.tools.diff.mutations` runs them all, and prints the counts.
"""

import asyncio
import json
import logging
import random
import re
import shutil
import sys
from collections import Counter
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import yaml

from gateway.config import ConfigError, load_config
from gateway.http.errors import ClientError
from gateway.tools.clock import VirtualLoop
from gateway.tools.diff.compare import compare
from gateway.tools.diff.version import Version
from gateway.tools.drill.file import DrillError, read_drill
from gateway.tools.drill.replay import outcomes
from gateway.tools.test.running import run_file

ROOT = Path(__file__).parents[3]
EXAMPLES = {
    "examples/storefront": (["gateway.yaml", "env/dev.yaml", "teams/*.yaml"], "tests/*.yaml"),
    "services/eats": (["gateway.yaml"], "gateway.test.yaml"),
}
SECRET = {"secret": "x" * 32}
ADDED = {
    "route": {"auth": SECRET, "rate_limit": {"limit": 1, "per": "1h"}, "cache": {"ttl": "1h"}, "etag": True, "status": 202, "forward_headers": "Authorization", "fallback": {"body": {}}, "deadline": "100ms", "host": "a.test", "match": {"query": {"v": "2"}}, "methods": "PUT", "require": [{"that": "{{ query.ok }}"}], "headers": {"X-A": "b"}},
    "step": {"fallback": None, "when": "{{ query.ok }}", "tolerate": "4xx", "stale": "1h", "timeout": "9s", "query": {"a": 1}, "headers": {"X-A": "b"}, "pick": ["id"], "into": False, "undo": False},
    "upstream": {"retry": True, "breaker": {"consecutive_failures": 1}, "headers": {"X-A": "b"}, "fault": {"status": 500}, "hedge": {"delay": "10ms"}},
}  # fmt: skip
DEFAULTS = {
    "route": {"priority": "normal", "auth": False, "etag": False, "require": []},
    "step": {"method": "GET", "format": "json", "into": True, "query": {}, "needs": []},
    "upstream": {"idle_timeout": "300s", "bulkhead": {"max_concurrent": 1000}, "tls": {"verify": True}},
}


class Mutant(NamedTuple):
    example: str
    name: str
    is_refactoring: bool
    files: dict


def places(value, keys=()):
    for key, each in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*keys, key), each
        yield from places(each, (*keys, key))


def level_of(keys):
    if keys[0] == "routes":
        return "route" if len(keys) == 2 else "step" if len(keys) == 4 and keys[2] == "compose" else None
    return "upstream" if keys[0] == "upstreams" and len(keys) == 2 else None


def others(value, key, upstreams):
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, int | float):
        yield from (value + 1, 1)
    elif not isinstance(value, str):
        yield from [0] if value is None else ()
    elif re.fullmatch(r"\d+(ms|s|m|h)", value):
        yield from ("50ms", "7h")
    elif key == "upstream":
        yield from upstreams[:2]
    elif key in ("method", "methods"):
        yield "PUT"
    else:
        yield value + "x"
        for word in re.finditer(r"\w+" if "{{" in value or " " in value else r"(?<=/)\w+", value):
            yield f"{value[: word.start()]}id{value[word.end() :]}"
        yield from (value.replace(one, other) for one, other in ((" + ", " - "), (" * ", " + "), ("==", "!=")))


def respelt(value, key):
    if isinstance(value, dict) and key != "compose":
        yield dict(reversed(value.items()))
    elif key == "routes":
        yield value[::-1]
    elif isinstance(value, str):
        if time := re.fullmatch(r"(\d+)(s|m|h)", value):
            yield f"{int(time[1]) * {'s': 1000, 'm': 60_000, 'h': 3_600_000}[time[2]]}ms"
        yield value.replace("{{ ", "{{").replace(" }}", "   }}")
        yield value.replace("|| 0", "|| `0`").replace("'EUR'", '`"EUR"`')
        yield re.sub(r"\{\{ (steps|path)\.", r"{{ $.\1.", value)


def renamed(route):
    """Its parameters, and each step whose name is in no header. A named step would keep the old parameter's name."""
    text = json.dumps(route)
    if '"use"' not in text:
        for name in re.findall(r"\{(\w+)", route["path"]):
            yield json.loads(re.sub(rf"(path\.|/\{{){name}\b", r"\1other", text))
    for name, step in route.get("compose", {}).items():
        if not step.keys() & {"fallback", "stale", "pages", "each"}:
            new = json.loads(re.sub(rf"(steps|responses)\.{name}\b", r"\1.other", text))
            yield new | {"compose": {"other" if key == name else key: each for key, each in new["compose"].items()}}


def mutants(example):
    folder = ROOT / example
    paths = [path for each in EXAMPLES[example][0] for path in sorted(folder.glob(each))]
    files = {str(path.relative_to(folder)): yaml.safe_load(path.read_text()) for path in paths}
    upstreams = [name for each in files.values() for name in each.get("upstreams", ())]

    def mutant(keys, is_refactoring, *value):
        copy = deepcopy(files)
        holder = reduce(getitem, keys[:-1], copy)
        holder.__setitem__(keys[-1], *value) if value else holder.__delitem__(keys[-1])
        return Mutant(example, f"{keys}: {str(value)[:90] if value else 'removed'}", is_refactoring, copy)

    for keys, value in places(files):
        if len(keys) == 1:
            continue
        yield mutant(keys, False)
        yield from (
            mutant(keys, False, each) for each in others(value, keys[-1], upstreams) if repr(each) != repr(value)
        )
        yield from (mutant(keys, True, each) for each in respelt(value, keys[-1]) if repr(each) != repr(value))
        level = level_of(keys[1:])
        for table in (ADDED, DEFAULTS):
            added = {key: each for key, each in table.get(level, {}).items() if key not in value}
            yield from (mutant((*keys, key), table is DEFAULTS, each) for key, each in added.items())
        if level == "step" and "use" not in value:
            named = mutant(keys, True, {"use": "named"})
            named.files["gateway.yaml"].setdefault("steps", {})["named"] = value
            yield named
        if level == "route":
            yield from (mutant(keys, True, each) for each in renamed(value))
            if len(steps := value.get("compose", {})) > 1:  # their order counts only where two give one field
                has_clash = "overwritten_field" in value.get("accept", "")
                yield mutant((*keys, "compose"), not has_clash, dict(reversed(steps.items())))
            moved = mutant(keys, True)
            moved.files["moved.yaml"] = {"version": 1, "routes": [value]}
            moved.files["gateway.yaml"].setdefault("include", []).append("moved.yaml")
            yield moved


def observed(example, file):
    config, seen = load_config(file), []
    for tests in sorted((ROOT / example).glob(EXAMPLES[example][1])):
        try:
            for each in (each for result in run_file(config, tests) for each in result.seen):
                seen += [each.status, each.headers, each.body, each.response and each.response.seconds]
                seen += sorted(((str(call), call.headers, call.body) for call in each.calls), key=repr)  # sent at once
        except ConfigError:  # a test names an upstream that is gone
            seen.append(None)
    drill = read_drill(ROOT / example / "drill.json")
    for asked in drill.requests:
        random.seed(0)
        try:
            with asyncio.Runner(loop_factory=VirtualLoop) as runner:
                seen.append({each.scenario: each for each in runner.run(outcomes(config, asked, drill.recordings))})
        except (DrillError, ClientError):
            seen.append(None)
    return seen


class Trial:
    def __init__(self, example, folder):
        self.folder, self.old = folder, Version(ROOT / example / "gateway.yaml")
        self.seen = observed(example, ROOT / example / "gateway.yaml")
        assert self.seen == observed(example, ROOT / example / "gateway.yaml")

    def verdict(self, mutant):
        shutil.rmtree(self.folder, ignore_errors=True)
        for name, data in mutant.files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(json.dumps(data))
        try:
            changes = compare(self.old, Version(self.folder / "gateway.yaml"))
        except ConfigError:
            return "FALSE: a refactoring does not load" if mutant.is_refactoring else "does not load"
        if mutant.is_refactoring:
            return "FALSE: a refactoring is reported" if changes else "a refactoring, not reported"
        if changes:
            return "reported for review" if any(each.kind != "info" for each in changes) else "reported as info"
        if observed(mutant.example, self.folder / "gateway.yaml") == self.seen:
            return "not seen, not reported"
        return "FALSE: seen, and not reported"


if __name__ == "__main__":
    logging.disable()
    counts = Counter()
    with TemporaryDirectory() as scratch:
        for example in EXAMPLES:
            trial = Trial(example, Path(scratch) / "mutant")
            for each in mutants(example):
                counts[verdict := trial.verdict(each)] += 1
                if verdict.startswith(("FALSE", "not seen")):
                    print(verdict, each.name, flush=True)
    print(dict(counts))
    sys.exit(any(verdict.startswith("FALSE") for verdict in counts))

"""Random configurations through the importer and the real gateway, against a model of Zuul that shares no code."""

import itertools
import random
import re
from dataclasses import dataclass

import pytest

from tests.tools.zuul.importing import reached
from tests.virtual import virtual

PATHS = [
    "".join(f"/{word}" for word in words) + end
    for length in range(4)
    for words in itertools.product("abz", repeat=length)
    for end in ("", "/")
    if words or end
]


def matches(pattern, path):
    """A final * may match nothing, and after ** a trailing slash means nothing."""
    if path.endswith("/") and pattern.endswith(("/*", "/*/")) and exactly(pattern.rpartition("*")[0], path):
        return True
    return exactly(pattern.removesuffix("/") if "**" in pattern else pattern, path)


def exactly(pattern, path):
    wildcards = {"**": "(/.*)?", "*": "/[^/]+"}
    parts = (wildcards.get(part) or "/" + part.replace("?", "[^/]") for part in pattern.split("/")[1:])
    return re.fullmatch("".join(parts), path) is not None


@dataclass
class Zuul:
    prefix: str
    strips: bool
    ignored: list
    routes: list

    @property
    def properties(self):
        lines = [f"zuul.prefix={self.prefix}", f"zuul.stripPrefix={self.strips}"]
        lines.append(f"zuul.ignoredPatterns={','.join(self.ignored)}")
        for name, path, strips in self.routes:
            fields = {"path": path, "url": f"http://{name}.test", "stripPrefix": strips}
            lines += [f"zuul.routes.{name}.{field}={value}" for field, value in fields.items()]
        return "\n".join(lines)

    def ignores_twin_of(self, path):
        """The gateway refuses such a path, since many services take /x/ for /x."""
        twin = path.removesuffix("/") if path.endswith("/") else path + "/"
        return any(matches(pattern, twin) for pattern in self.ignored)

    def answer(self, path):
        if any(matches(pattern, path) for pattern in self.ignored):
            return 404
        table = {pattern: (name, strips) for name, pattern, strips in self.routes}
        if "/**" in table:
            table["/**"] = table.pop("/**")
        for pattern, (name, strips) in table.items():
            if matches(self.prefix + pattern, path):
                target = path.removeprefix(self.prefix) if self.strips else path
                if strips and (cut := pattern.find("*") - 1) > 0:
                    target = target.replace(pattern[:cut], "", 1)
                return name, target or "/"
        return 404


def draw(seed, words):
    chance = random.Random(seed)

    def pattern():
        head = "".join("/" + chance.choice(words) for _ in range(chance.randint(0, 3)))
        return head + chance.choice(["/**", "/**", "/**", "", "/"]) or "/**"

    prefix = chance.choice(["", "", "/v1", "/v1/x"])
    ignored = [prefix + pattern() for _ in range(chance.choice([0, 0, 1, 2]))]
    routes = [(f"r{number}", pattern(), chance.random() < 0.7) for number in range(chance.randint(1, 7))]
    return Zuul(prefix, chance.random() < 0.7, ignored, routes)


async def differences(model, result):
    gateway = result.simulated()
    paths = [model.prefix + path for path in PATHS] + ["/a", "/a/b"]
    answers = [(path, model.answer(path), await reached(gateway, path)) for path in paths]
    return [
        (path, expected, got)
        for path, expected, got in answers
        if expected != got and not (got == 400 and model.ignores_twin_of(path))
    ]


@pytest.mark.parametrize("seed", range(80))
@virtual
async def test_every_path_reaches_the_service_and_the_target_that_it_did_in_zuul(zuul, seed):
    model = draw(seed, ["a", "b", "*"])
    result = zuul(model.properties)
    assert await differences(model, result) == [], model.properties
    config = result.config()
    assert {route.proxy.upstream for route in config.routes if route.proxy} == set(config.upstreams)
    assert len(set(result.paths)) == len(result.paths)


@pytest.mark.parametrize("seed", range(40))
@virtual
async def test_a_pattern_that_cannot_be_expressed_sends_nothing_astray_without_a_warning(zuul, seed):
    model = draw(seed, ["a", "a", "b", "b", "*", "**", "?"])
    result = zuul(model.properties)
    astray = [path for path, _, got in await differences(model, result) if got != 404]
    assert result.exposes or not astray, model.properties

"""Reads tests, and refuses any that could pass without meaning to."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gateway.config import ConfigError
from gateway.config.document import Document, Keys, parse
from gateway.config.errors import explain_error
from gateway.config.stand_ins import Gaps
from gateway.model.root import Config
from gateway.sources import Glob, Unreadable, read_text
from gateway.tools.test.format import Case, Later, Suite
from gateway.tools.test.matching import hides
from gateway.values import decode, encode


@dataclass(frozen=True)
class Written:
    """A test, and where it is written."""

    case: Case
    file: str
    document: Document
    index: int

    @property
    def name(self) -> str:
        return self.case.name

    def line(self, *keys: str | int) -> int | None:
        return self.document.problem(("tests", self.index, *keys), "").line

    def place(self, *keys: str | int) -> str:
        return f"{self.file}:{line}" if (line := self.line(*keys)) else self.file


def exchanges(case: Case) -> Iterator[tuple[Keys, Case | Later]]:
    """Each of a test's requests, with the keys that lead to it."""
    yield (), case
    yield from ((("then", index), later) for index, later in enumerate(case.then))


def files_in(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the YAML files below it. Raises ConfigError."""
    found: list[Path] = []
    for path in paths:
        files = sorted(Glob(path, "**/*.yaml").files() + Glob(path, "**/*.yml").files()) if path.is_dir() else [path]
        if not files:
            raise ConfigError(path, [Document().problem((), "this folder has no .yaml file")])
        found += files
    return list(dict.fromkeys(found))


def read_tests(path: Path, config: Config) -> list[Written]:
    """Raises ConfigError."""
    try:
        return parse_tests(read_text(path), str(path), config)
    except Unreadable as error:
        raise ConfigError(path, [Document().problem((), str(error))._replace(line=error.line)]) from None


def parse_tests(text: str, file: str, config: Config) -> list[Written]:
    """A variable has the value that it has in the configuration, even a made-up one. Raises Unreadable too."""
    known = {use.name: use.value for use in config.variables.uses}
    document = parse(text, {**os.environ, **known})
    if (gaps := Gaps(document)).places.keys() <= known.keys():
        gaps.fill(known.__getitem__)
        document.problems = [problem for problem in document.problems if problem not in gaps.unset.values()]
    return _validated(document, file, config)


def given_test(keys: Mapping[str, Any], config: Config) -> Written:
    """From the same keys in Python. Raises ConfigError."""
    document = Document({"version": 1, "tests": [decode(encode(keys))]})
    return _validated(document, "test", config, is_from_python=True)[0]


def _validated(document: Document, file: str, config: Config, is_from_python: bool = False) -> list[Written]:
    if not isinstance(document.data, dict):
        raise ConfigError(file, [document.problem((), "it has no tests; expected `version: 1` and `tests`")])
    data = {key: value for key, value in document.data.items() if not key.startswith("x-")}
    try:
        cases = Suite.model_validate(
            data, context={"upstreams": config.upstreams, "is_from_python": is_from_python}
        ).tests
    except ValidationError as error:
        cases, found = (), [explain_error(detail, data, Suite) for detail in error.errors()]
    else:
        found = [(("tests", at, *keys), text) for at, case in enumerate(cases) for keys, text in _hidden_stubs(case)]
    if problems := document.problems + [document.problem(keys, message) for keys, message in found if message]:
        raise ConfigError(file, problems)
    return [Written(case, file, document, index) for index, case in enumerate(cases)]


def _hidden_stubs(case: Case) -> Iterator[tuple[Keys, str]]:
    for keys, exchange in exchanges(case):
        for name, stubs in exchange.upstreams.items():
            for index, stub in enumerate(() if isinstance(stubs, str) else stubs):
                if any(hides(earlier, stub) for earlier in stubs[:index]):
                    message = "this can never match, since an earlier stub takes its calls"
                    yield (*keys, "upstreams", name, index), f"{message}; put it first, or give that one `times`"

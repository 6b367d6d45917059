"""Loads and validates a configuration file, and reports all of its problems at once."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from io import StringIO
from pathlib import Path
from typing import Any

from dotenv.parser import Binding, parse_stream
from pydantic import ValidationError

from gateway.config.document import Document, Problem, parse
from gateway.config.errors import explain_error
from gateway.config.merging import merge
from gateway.config.mistakes import mistakes
from gateway.config.overlaps import overlap_problems
from gateway.config.references import route_problems
from gateway.config.variables import variables_of
from gateway.model.plan import Plan
from gateway.model.root import Config
from gateway.model.route import RouteConfig
from gateway.runtime.stack import plan_for
from gateway.sources import Unreadable, depend_on, one_reading, read_text
from gateway.values.yaml_nodes import NBSP_HINT

_OVERRIDES = {
    "GATEWAY_LISTEN": ("listen",),
    "GATEWAY_ADMIN__LISTEN": ("admin", "listen"),
    "GATEWAY_ADMIN__TOKEN": ("admin", "token"),
}
_REFERENCE = re.compile(r"\$\{([^}:]*)(?::-([^}]*))?\}")
_SINGLE_QUOTED = re.compile(r"\s*(export\s+)?('[^']*'|[^=\s]+)\s*=\s*'")


class ConfigError(Exception):
    """The configuration cannot be used. Its text lists each problem on a line, as `file:line: key: message`."""

    def __init__(self, file: object, problems: Sequence[Problem]) -> None:
        distinct: dict[Problem, Problem] = {}
        for problem in problems:
            distinct.setdefault(problem._replace(used_at=""), problem)
        self.problems = sorted(distinct.values(), key=in_file_order)
        super().__init__("\n".join(describe(file, problem) for problem in self.problems))


def in_file_order(problem: Problem) -> tuple[str, int]:
    return str(problem.file or ""), problem.line or 0


def describe(first_file: object, problem: Problem) -> str:
    file = problem.file or first_file
    place = f"{file}:{problem.line}" if problem.line else str(file)
    return ": ".join(filter(None, (place, problem.place, problem.text)))


def load_config(source: str | os.PathLike[str] | Mapping[str, Any]) -> Config:
    """Load a YAML file, or the same keys as a mapping. Raises ConfigError."""
    if isinstance(source, Mapping):
        return validate(merge(Document(dict(source)), Path("configuration"), os.environ), "configuration", Path())
    return validate(read(Path(source)), source, Path(source).parent)


def read(path: Path) -> Document:
    """Parse the file and those that it includes.

    Variables come from the environment, then `.env` beside the first file, then the working directory's.
    """
    env_files = (Path(".env"), path.parent / ".env")
    variables: dict[str, str] = {}
    reading = path
    try:
        for reading in env_files:
            depend_on(reading)
            if reading.is_file():
                variables |= _variables(reading, variables)
        given = {name.upper(): value for each in (variables, os.environ) for name, value in each.items() if value}
        variables |= os.environ
        reading = path
        document = merge(parse(read_text(path), variables, folder=path.parent), path, variables)
    except Unreadable as error:
        raise ConfigError(reading, [Problem(error.line, (), str(error))]) from None
    for name, keys in _OVERRIDES.items():
        if name in given:
            _override(document, keys, given[name])
    return document


def _variables(file: Path, earlier: Mapping[str, str]) -> dict[str, str]:
    """As in a shell, a value in single quotes is as written, and any other may name variables."""
    found: dict[str, str] = {}
    problems = []

    def value_of(reference: re.Match[str]) -> str:
        name, default = reference.groups()
        value = found.get(name, os.environ.get(name, earlier.get(name)))
        if value is None and default is None:
            raise LookupError
        return value or default or ""

    for statement in parse_stream(StringIO(read_text(file))):
        if statement.error:
            problems.append(Problem(_line_of(statement), (), "expected NAME=value"))
        elif statement.key is not None and statement.value is not None:
            is_literal = _SINGLE_QUOTED.match(statement.original.string)
            try:
                found[statement.key] = statement.value if is_literal else _REFERENCE.sub(value_of, statement.value)
            except LookupError:  # the name is not shown, since it may be part of a secret
                message = (
                    "has a ${...} that is not set; set it, or put the value in single quotes to keep it as written"
                )
                problems.append(Problem(_line_of(statement), (), f"{statement.key} {message}"))
    if problems:
        raise ConfigError(file, problems)
    return found


def _line_of(statement: Binding) -> int:
    text = statement.original.string  # it begins with the blank lines before it
    return statement.original.line + text.count("\n", 0, len(text) - len(text.lstrip()))


def _override(document: Document, keys: tuple[str, ...], value: str) -> None:
    section = document.data
    for key in keys[:-1]:
        if isinstance(section, dict) and section.get(key, False) in (True, None):
            section[key] = {}
        section = section.get(key) if isinstance(section, dict) else None
    if isinstance(section, dict):
        section[keys[-1]] = value
        document.overridden[keys] = "GATEWAY_" + "__".join(keys).upper()


def validate(document: Document, file: object, folder: Path) -> Config:
    return checked_plan(document, file, folder).config


def checked_plan(document: Document, file: object, folder: Path) -> Plan:
    """The plan that the file was checked with. It already knows much of what a gateway is built from."""
    with one_reading():
        return _validated(document, file, folder)


def _validated(document: Document, file: object, folder: Path) -> Plan:
    data = document.data
    if not isinstance(data, dict):
        message = "expected keys such as `version: 1`, `upstreams` and `routes`"
        raise ConfigError(file, [document.problem((), message + NBSP_HINT * ("\xa0" in str(data)))])
    if not document.is_whole:
        raise ConfigError(file, document.problems)
    upstreams = data.get("upstreams")
    context = {"folder": folder, "upstreams": list(upstreams) if isinstance(upstreams, dict) else []}
    problems = list(document.problems)
    config, found = None, []
    try:
        config = Config.model_validate(data, context=context)
    except ValidationError as error:
        found = [document.problem(*explain_error(detail, data)) for detail in error.errors()]
    if document.shared:
        found += _shared_problems(document.shared, context)
    # Skip validation errors for values already reported, such as one with an unset variable.
    reported = {(problem.file, problem.keys[:end]) for problem in problems for end in (len(problem.keys), -1)}
    problems += [problem for problem in found if problem.message and (problem.file, problem.keys) not in reported]
    if config is not None:  # before the plan, which keeps what it learns
        config._variables = variables_of(document, config)
        config._route_defaults, config._folder = document.route_defaults, folder.absolute()
    routes = dict(enumerate(config.routes) if config else _valid_routes(data.get("routes"), context))
    plan = plan_for(config or Config.of_routes(tuple(routes.values())))
    for index, route in routes.items():
        problems += [document.problem(("routes", index, *keys), text) for keys, text in route_problems(plan, route)]
    if config is not None:
        problems += mistakes(plan, document)
        problems += _routes_in_two_files(config, document)
        for name in config.upstreams:
            problems += [document.problem(("upstreams", name, *keys), text) for keys, text in plan.problems(name)]
        problems += [document.problem(*each) for each in overlap_problems(plan)]
    if problems or config is None:
        raise ConfigError(file, problems)
    return plan


def _shared_problems(shared: Document, context: dict[str, Any]) -> Iterator[Problem]:
    """What is wrong with a default or a named step wherever it is used, and also if it is not."""
    try:
        Config.model_validate(shared.data, context=context)
    except ValidationError as error:
        for keys, message in (explain_error(detail, shared.data) for detail in error.errors()):
            if any(keys[:end] in shared.origins for end in range(len(keys) + 1)):
                yield shared.problem(keys, message)


def _routes_in_two_files(config: Config, document: Document) -> Iterator[Problem]:
    """Within one file the first of two equal routes wins, and `check` warns. Two files have no order to go by."""
    first: dict[tuple[object, str], Problem] = {}
    for index, route in enumerate(config.routes):
        here = document.problem(("routes", index), "")
        for method in sorted(route.allowed or ["*"]):
            earlier = first.setdefault((route.reach, method), here)
            if earlier.file != here.file:
                yield here._replace(message=f"this route is already declared at {document.where(earlier)}")


def _valid_routes(routes: object, context: dict[str, Any]) -> Iterator[tuple[int, RouteConfig]]:
    for index, route in enumerate(routes if isinstance(routes, list) else ()):
        with suppress(ValidationError):
            yield index, RouteConfig.model_validate(route, context=context)

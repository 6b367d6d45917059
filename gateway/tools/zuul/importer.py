"""Converts Zuul's configuration files into the text of a gateway configuration."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gateway.config import ConfigError
from gateway.config.document import parse
from gateway.config.loading import validate
from gateway.tools.zuul import files, gaps, profiles
from gateway.tools.zuul.entries import CannotImport, Note
from gateway.tools.zuul.output import Commented, block, comment, flow
from gateway.tools.zuul.placeholders import Text
from gateway.tools.zuul.precedence import assign
from gateway.tools.zuul.rules import Rule, read_rules
from gateway.tools.zuul.settings import Settings
from gateway.tools.zuul.shapes import PathShape
from gateway.tools.zuul.targets import Targets

_HEADING = (
    "Imported from Zuul by `gateway import-zuul`. Filters, fallback providers and security rules that were written "
    "in Java are not here."
)


class Imported(NamedTuple):
    text: str
    """The gateway configuration, as YAML."""
    notes: list[Note]
    """Notes on everything that was not imported, with the warnings last."""


def import_files(paths: Sequence[Path], active: Sequence[str] = ()) -> Imported:
    """Import the files; a later one wins. `active` replaces `spring.profiles.active`. Raises CannotImport."""
    read = [files.read(path) for path in paths]
    entries = (entry for documents in read for document in documents for entry in document)
    if not any(gaps.is_zuul_key(entry) or entry.key[:1] == ("eureka",) for entry in entries):
        raise CannotImport(Note("there is no zuul, ribbon, hystrix or eureka key", file=", ".join(map(str, paths))))
    settings = profiles.merge(read, active)
    rules = read_rules(settings)
    owners = assign([rule for rule in rules if rule.pattern.exact])
    targets = Targets(settings)
    routes = {shape: targets.route(rule, shape) for shape, rule in owners.items()}
    top = {"version": 1, "listen": _listen(settings)}
    gaps.report_rules(settings, rules, owners, [shape for shape, route in routes.items() if "proxy" in route])
    gaps.report_discovered(settings)
    gaps.report_unread(settings)
    if not routes:
        settings.add_note(Note("no route was imported", "zuul.routes"))
    notes = sorted(settings.notes, key=lambda note: (note.exposes, not note.file, note.file, note.line or 0))
    lines = [*_heading(notes), *block(top), *_upstreams(targets.upstreams), *_routes(routes, owners)]
    text = "\n".join(lines) + "\n"
    _check(text, settings)
    return Imported(text, notes)


def _listen(settings: Settings) -> Text | Commented:
    port = settings.number("server.port", default=8080, minimum=0, maximum=65535)
    after = [":", *(port.text.parts if port.text else [str(port.value)])]
    if (entry := settings.find("server.address")) is None:
        return Commented(Text.of(["0.0.0.0", *after]), "every interface, as in Spring")
    host = settings.keep_variables(entry, settings.text(entry))
    if not re.fullmatch(r"[\w.-]+|[\w.%]*(:[\w.%]*){2,}", host.filled("1")):
        raise entry.error("expected a host name or an IP address, with no port")
    return Text.of(["[", *host.parts, "]", *after] if ":" in host.filled("") else [*host.parts, *after])


def _heading(notes: Sequence[Note]) -> Iterator[str]:
    yield from comment(_HEADING)
    for note in notes:
        if note.exposes:
            yield from comment(f"WARNING: {note.key}: {note.message}")


def _upstreams(upstreams: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    if upstreams:
        yield "\nupstreams:"
    for name, keys in upstreams.items():
        yield f"  {flow(name)}:"
        yield from block(keys, "    ")


def _routes(routes: Mapping[PathShape, Mapping[str, Any]], owners: Mapping[PathShape, Rule]) -> Iterator[str]:
    if routes:
        yield "\nroutes:"
    for shape, keys in routes.items():
        rule = owners[shape]
        name = "zuul.ignoredPatterns" if rule.ignores else rule.name
        yield from comment(name if shape in rule.pattern.shapes else f"{name}, where it won over a later route", "  ")
        first, *rest = block(keys, "    ")
        yield f"  - {first.lstrip()}"
        yield from rest


def _check(text: str, settings: Settings) -> None:
    """Validate the output. Variables get sample values, so the importer's own environment has no effect."""
    try:
        validate(parse(text, settings.sample_values), "the output", Path())
    except ConfigError as error:
        places = ", ".join(problem.place for problem in error.problems)
        raise CannotImport(Note(f"the gateway would refuse what these files give for {places}")) from None

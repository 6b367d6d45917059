"""Results as text and as JUnit XML, with no secret in either."""

import logging
from collections.abc import Iterator, Sequence
from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gateway.config.document import Problem
from gateway.model.plan import Plan
from gateway.tools.drill.redact import Redactor
from gateway.tools.test.matching import shown
from gateway.tools.test.running import Result

MAX_LINES = 20
"""Of differences, and of calls, for one test."""
MAX_ERRORS = 3
MAX_TRACEBACK = 8
MAX_WIDTH = 500


def explained(result: Result, plan: Plan) -> str:
    """Why a test failed."""
    redactor = Redactor(plan.everywhere)
    lines = (printable(redactor.clean(plan.config.variables.hide(line))) for line in _lines(result))
    return "\n".join(line if len(line) <= MAX_WIDTH else line[:MAX_WIDTH] + "..." for line in lines)


def printable(line: str) -> str:
    """Neither a terminal nor XML takes control characters."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def _lines(result: Result) -> Iterator[str]:
    test = result.test
    yield f"FAILED {test.place()}: {test.name}"
    yield from _some(
        [f"  {test.place(*keys)}: {Problem(None, keys, '').place}: {text}" for keys, text in result.failures]
    )
    if result.failed_at is None:
        return
    seen = result.seen[result.failed_at]
    number = f" {result.failed_at + 1}" * (len(result.seen) > 1)
    yield f"  request{number}: {seen.request}"
    yield f"  response: {seen.status or 'none'}{_body(seen.body)}"
    yield "  calls:" if seen.calls else "  calls: none"
    yield from _some([f"    {call}{_body(call.body)} -> {call.outcome}" for call in seen.calls])
    errors = [logging.Formatter().format(record) for record in seen.log if record.levelno >= logging.ERROR]
    for lines in map(str.splitlines, errors[:MAX_ERRORS]):  # a traceback ends with its cause
        yield from (f"  log: {line}" for line in [lines[0], *lines[1:][-MAX_TRACEBACK:]])


def _body(value: object) -> str:
    return "" if value is None else f" {shown(value)}"


def _some(lines: Sequence[str]) -> Iterator[str]:
    yield from lines[:MAX_LINES]
    if len(lines) > MAX_LINES:
        yield f"    ... and {len(lines) - MAX_LINES} more"


def junit(results: Sequence[Result], plan: Plan) -> bytes:
    def counts(some: Sequence[Result]) -> dict[str, str]:
        return {"tests": str(len(some)), "failures": str(sum(bool(each.failures) for each in some)), "errors": "0"}

    root = Element("testsuites", counts(results))
    for file, grouped in groupby(results, lambda result: printable(result.test.file)):
        suite = SubElement(root, "testsuite", {"name": file} | counts(own := list(grouped)))
        for result in own:
            name, line = printable(result.test.name), str(result.test.line())
            case = SubElement(suite, "testcase", name=name, classname=file, file=file, line=line)
            if result.failures:
                text = explained(result, plan)
                SubElement(case, "failure", message=text.split("\n")[1].strip()).text = text
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"

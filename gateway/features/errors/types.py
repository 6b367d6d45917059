"""The rules of `errors` without a request: the type of `error`, and which errors a rule may fit."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from gateway.core.document import ErrorShape
from gateway.features.errors.config import ErrorRuleConfig
from gateway.http.routing import pattern
from gateway.templates.comparing import is_true
from gateway.templates.compiler import compile_tree
from gateway.templates.inference import Inference, Report
from gateway.templates.needs import input_needs, reads_in
from gateway.templates.tree import Node
from gateway.templates.types import INTEGER, NULL, STRING, UNKNOWN, Type, object_of
from gateway.templates.url import whole_expression
from gateway.values.needs import DECODED

_ERROR = object_of(
    {
        "status": INTEGER,
        "reason": STRING,
        "detail": STRING,
        "step": STRING | NULL,
        "upstream": STRING | NULL,
        "headers": object_of({}, STRING),
        "body": UNKNOWN,
    }
)


def type_of(template: Any, path: str, report: Report = lambda *_: None) -> Type:
    """Of a template in a rule of the route at `path`. The query may not have been checked when the error came."""
    params = {param.name: INTEGER if param.integer else STRING for _, param in pattern(path).params}
    texts = object_of({}, STRING)
    scope = {"path": object_of(params, NULL), "query": UNKNOWN, "headers": texts, "cookies": texts, "claims": UNKNOWN}
    return Inference(report).template(template, object_of(scope | {"error": _ERROR}))


def shape_of(rule: ErrorRuleConfig, path: str) -> ErrorShape:
    given = next((value for name, value in rule.headers.items() if name.lower() == "content-type"), None)
    media_type = given.partition(";")[0].strip() if isinstance(given, str) and "{{" not in given else None
    body = type_of(rule.body, path) if rule.has_body else None
    return ErrorShape(partial(_fits, rule), rule.status, body, rule.body, media_type, _may_fail(rule))


def _fits(rule: ErrorRuleConfig, known: Mapping[str, Any]) -> bool | None:
    """For an error of which these fields are known. None if it depends on more."""
    return True if rule.when is None else _holds(whole_expression(rule.when).tree, known)


def _holds(node: Node, known: Mapping[str, Any]) -> bool | None:
    if node.kind in ("and", "or"):
        deciding, parts = node.kind == "or", {_holds(child, known) for child in node.children}
        return deciding if deciding in parts else None if None in parts else not deciding
    if node.kind == "not":
        return None if (part := _holds(node.children[0], known)) is None else not part
    reads = [read for needs in input_needs(node, DECODED) for read in reads_in(needs)]
    if not reads or not all(read[:1] == ("error",) and read[1:] and read[1] in known for read in reads):
        return None
    try:
        return is_true(compile_tree(node, lambda error: error)({"error": known}))
    except (ValueError, ArithmeticError):
        return None


def _may_fail(rule: ErrorRuleConfig) -> bool:
    """A function or an ordering can meet a value that it cannot use, and a header can meet a line break."""
    if any(each.fields not in (("error", "reason"), ("error", "status")) for each in rule.expressions["headers"]):
        return True
    return any(node.kind == "call" or _orders_the_unknown(node) for node in _nodes(rule))


def _nodes(rule: ErrorRuleConfig) -> Iterator[Node]:
    return (node for found in rule.expressions.values() for each in found for node in each.tree.walk())


def _orders_the_unknown(node: Node) -> bool:
    if node.kind != "compare" or node.value in ("==", "!="):
        return False
    return not all(each.path == ("error", "status") or type(each.value) is int for each in node.children)

"""The docs list every code that `check` and `diff` can print, and no other."""

import ast
import re

import pytest

from gateway.core.changes import KINDS
from tests.paths import ROOT

REPORTS = re.compile(r"(Finding|Misfit|\.warning|report|reporter\(.*\))$")


@pytest.fixture(scope="module")
def nodes():
    sources = (file.read_text() for file in (ROOT / "gateway").rglob("*.py"))
    relevant = re.compile(r"Finding|Misfit|[rR]eport|\.warning\(|unread\(|Change")
    return [node for source in sources if relevant.search(source) for node in ast.walk(ast.parse(source))]


def words(node):
    """The names that an expression spells out, in either arm of a choice."""
    if isinstance(node, ast.IfExp):
        return words(node.body) | words(node.orelse)
    is_word = isinstance(node, ast.Constant) and isinstance(node.value, str) and re.fullmatch("[a-z_]+", node.value)
    return {node.value} if is_word else set()


def finding_codes(node):
    match node:
        case ast.Call(func, [code, _, *_]) if REPORTS.search(ast.unparse(func)):
            return words(code)
        case ast.Call(ast.Attribute(attr="unread"), [_, _, code]):
            return words(code)
        case ast.FunctionDef("unread", ast.arguments(defaults=[code])) | ast.Assign([ast.Name("code")], code):
            return words(code)
    return set()


def change_codes(node):
    match node:
        case ast.Call(ast.Name("Change"), [_, ast.Starred(ast.IfExp(_, one, other))]):
            return words(one.elts[0]) | words(other.elts[0])
        case ast.Call(ast.Name("Change") | ast.Attribute(attr="change"), [_, code, *_]):
            return words(code)
        case ast.Call(_, [kind, code, *_]) | ast.Tuple([kind, code, *_]) if words(kind) & set(KINDS):
            return words(code) - set(KINDS)
    return set()


def listed(page, heading, column):
    table = (ROOT / "docs" / page).read_text().partition(heading)[2].partition("\n\n")[0]
    return {code for row in table.splitlines()[2:] for code in re.findall(r"`(\w+)`", row.split("|")[column])}


def test_the_docs_list_exactly_the_findings_of_check(nodes):
    documented = listed("checking.md", "| Finding |", 1) | listed("types.md", "| Finding |", 1)
    assert set().union(*map(finding_codes, nodes)) == documented


def test_the_docs_list_exactly_the_codes_of_diff(nodes):
    assert set().union(*map(change_codes, nodes)) == listed("diff.md", "| Kind |", 2)

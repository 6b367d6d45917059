import pytest

from gateway.templates.expression import Expression
from gateway.templates.inference import Inference
from gateway.templates.types import INTEGER, NULL, STRING, UNKNOWN, array_of, object_of

SCOPE = object_of(
    {
        "page": INTEGER,
        "count": INTEGER | NULL,
        "next": STRING | NULL,
        "either": STRING | INTEGER,
        "any": UNKNOWN,
        "user": object_of({"id": INTEGER}) | NULL,
        "rows": array_of(object_of({"price": STRING, "n": INTEGER | NULL})),
    }
)


def inferred(source):
    """The kinds of the result, and the findings' codes."""
    codes = []
    result = Inference(lambda code, *_: codes.append(code)).expression(Expression(source), SCOPE)
    return {f"empty {each.kind}" if each.is_false else each.kind for each in result.alternatives}, codes


@pytest.mark.parametrize(
    ("source", "kinds"),
    [
        ("user && add(page, 1)", {"number", "null"}),
        ("next && add(page, 1)", {"number", "null", "empty string"}),
        ("(next && add(page, 1)) || null", {"number", "null"}),
        ("count || 0", {"integer"}),
        ("user ? user.id : 'none'", {"integer", "string"}),
        ("count == null ? 0 : count", {"integer"}),
        ("count == null ? count : 0", {"integer", "null"}),
        ("!user || user.id", {"boolean", "integer"}),
        ("let $p = page in $p", {"integer"}),
        ("let $c = count in $c ? (let $c = next in $c) : ''", {"string", "null"}),
        ("user | $.page", {"integer"}),
    ],
)
def test_a_type_follows_conditions_and_variables(source, kinds):
    assert inferred(source) == (kinds, [])


@pytest.mark.parametrize("source", ["next < 5", "page == '1'", "rows[?price > $.page]", "next + 1", "upper(page)"])
def test_text_taken_for_a_number_is_a_finding(source):
    assert inferred(source)[1] == ["wrong_type"]


@pytest.mark.parametrize(
    "source",
    ["to_number(next) < 5", "any < 5", "either == 1", "count == null", "next < 'b'", "(next && page) == 1", "any + 1"],
)
def test_what_may_be_right_is_no_finding(source):
    assert inferred(source)[1] == []

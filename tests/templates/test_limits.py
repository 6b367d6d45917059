import pytest

from gateway.templates.expression import BadValue, Expression
from gateway.values import decode, encode
from gateway.values.needs import KEPT
from gateway.values.partial import PartialDecoder


@pytest.mark.parametrize(
    ("write", "most", "problem"),
    [
        (lambda n: "'" + "a" * (n - 2) + "'", 8192, "at most 8192 characters"),
        (lambda n: "(" * n + "a" + ")" * n, 31, "nests at most 32"),
        (lambda n: "{a: " * n + "a" + "}" * n, 31, "nests at most 32"),
        (lambda n: "!" * n + "a", 31, "nests at most 32"),
        (lambda n: "a" + "[?a" * n + "]" * n, 12, "nest at most 12"),
        (lambda n: "a" + " || a" * n, 127, "at most 128 operators"),
        (lambda n: "a" + ".a" * n, 127, "at most 128 operators"),
        (lambda n: "a" + " | [a, b][0]" * n, 10, "too many different paths"),
    ],
)
def test_an_expression_runs_up_to_a_limit_and_is_refused_past_it(write, most, problem):
    expression, data = Expression(write(most)), b'{"a": [{"a": 1}]}'
    partly = PartialDecoder(expression.needs(KEPT)).decode(data)
    assert decode(encode(expression.evaluate(partly))) == expression.evaluate(decode(data))
    for size in (most + 1, most * 4):
        with pytest.raises(ValueError, match=problem):
            Expression(write(size))


@pytest.mark.parametrize(
    "source",
    [
        "rows[].[$.rows]",
        "rows[?$.rows[?@]]",
        "rows[?$.empty[]]",
        "rows[?$.text < $.text]",
        "rows[?contains($.empty, `[1]`)]",
        "rows[:200] | [?unique([$.rows])]",
        "rows" + " | [@, @]" * 40,
        "text" + " | join('', [@, @])" * 40,
    ],
)
def test_work_that_multiplies_is_refused(source):
    with pytest.raises(BadValue) as caught:
        Expression(source).evaluate({"rows": [0] * 20_000, "empty": [[]] * 20_000, "text": "a" * 400_000})
    assert "limit of one evaluation" in caught.value.note


@pytest.mark.parametrize("source", ["@ == 1.0", "@ + 1", "@ % 7", "abs(@)", "-@", "lookup(`{}`, @)", "sort([@, 1.5])"])
@pytest.mark.parametrize("number", ["9" * 4000, "1." + "0" * 4000], ids=["whole", "decimal"])
def test_a_number_too_long_to_be_cheap_is_refused(source, number):
    with pytest.raises(BadValue):
        Expression(source).evaluate(decode(number.encode()))


@pytest.mark.parametrize("source", ["rows[].{id: id, name: name, on: on}", "rows[?name == $.name].id"])
def test_a_plain_projection_of_100_000_records_is_within_the_limit(source):
    rows = [{"id": 1, "name": "a", "on": True}] * 100_000
    assert len(Expression(source).evaluate({"rows": rows, "name": "a"})) == len(rows)

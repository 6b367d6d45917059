"""The compiler against independent evaluators, on whole and on partly decoded values. SEEDS=100 searches longer."""

import json
import os
import random

import jmespath
import pytest

from gateway.templates import compiler
from gateway.templates.conditions import Condition
from gateway.templates.expression import BadValue, Expression
from gateway.values import decode, encode
from gateway.values.needs import KEPT
from gateway.values.partial import PartialDecoder
from tests.templates import reference
from tests.templates.reference import parsed, tagged

seeded = pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", "1"))))


def outcome(expression, decoder, data):
    try:
        return tagged(parsed(encode(expression.evaluate(decoder(data.encode())))))
    except BadValue:
        return "fails"


def check(source, cases):
    """Returns how many of the cases gave something other than null or a failure."""
    expression = Expression(source)
    partly = PartialDecoder(expression.needs(KEPT)).decode
    for data, expected in cases:
        assert outcome(expression, decode, data) == expected, (source, data)
        assert outcome(expression, partly, data) == expected, (source, data, "partly decoded")
    return sum(expected not in ("fails", tagged(None)) for _, expected in cases)


def documents(chance, scalars=reference.SCALARS):
    return [reference.document(chance, 3, scalars, "oool") for _ in range(40)]


@seeded
def test_the_classic_grammar_gives_what_the_jmespath_package_gives(seed):
    def expected(source, data):
        try:
            return tagged(parsed(json.dumps(jmespath.search(source, json.loads(data)))))
        except jmespath.exceptions.JMESPathTypeError:
            return "fails"

    chance, telling = random.Random(seed), 0
    given = documents(chance, ["null", "true", "false", "0", "2.5", '""', '"a"'])
    for source in (reference.classic(chance) for _ in range(500)):
        telling += check(source, [(data, expected(source, data)) for data in chance.sample(given, 5)])
    assert telling > 400


@seeded
def test_variables_choices_and_arithmetic_give_what_a_plain_evaluator_gives(seed):
    def expected(tree, data):
        try:
            return tagged(reference.evaluate(tree, parsed(data), {"$": parsed(data)}))
        except reference.Fails:
            return "fails"

    chance, telling = random.Random(seed), 0
    given = documents(chance)
    for tree in (reference.tree(chance, chance.randint(2, 4)) for _ in range(600)):
        telling += check(reference.text(tree), [(data, expected(tree, data)) for data in chance.sample(given, 5)])
    assert telling > 900


@seeded
def test_functions_give_the_same_on_partly_decoded_values(seed):
    calls = "to_json({0}) group_by({0},&{2}) items({0}) zip({0},{1}) unique({0}) lookup({0},'a') contains({0},{1})"
    chance, telling = random.Random(seed), 0
    given = documents(chance)
    for source in (reference.classic(chance, calls=calls.split() * 3) for _ in range(200)):
        whole = Expression(source)
        telling += check(source, [(data, outcome(whole, decode, data)) for data in chance.sample(given, 5)])
    assert telling > 100


@pytest.mark.parametrize("source", ["length(rows)", "length(rows[*])", "length(rows[].{a: a, b: b})"])
def test_the_length_of_a_list_decodes_none_of_its_fields(source):
    expression = Expression(source)
    value = PartialDecoder(expression.needs(KEPT)).decode(b'{"rows": [{"a": 1, "b": [2]}, {"a": "x"}]}')
    assert expression.evaluate(value) == 2
    assert not any(isinstance(row, dict) and row for row in value["rows"])


@pytest.mark.parametrize("text", ["evil", "evil'); import os #", 'evil"""\n\\', "{evil}", "evil\0\u2028", "evil`"])
def test_names_and_texts_never_reach_the_generated_source(text, monkeypatch):
    sources, make = [], compiler._maker
    monkeypatch.setattr(compiler, "_maker", lambda source: sources.append(source) or make(source))
    name = json.dumps(text)
    literal = "`" + name.replace("`", "\\`") + "`"
    expression = Expression(f"let $evil = {literal} in [@][?{name} == $evil].{{{name}: {name}}}")
    assert expression.evaluate({text: text}) == [{text: text}]
    assert Condition(expression).holds({text: text})
    assert ["evil" in source for source in sources] == [False, False]


@pytest.mark.parametrize(
    ("source", "holds"),
    [
        ("contains(members, missing)", False),
        ("!contains(members, missing)", False),
        ("contains(members, null)", True),
        ("text > 1 || text == 'a'", True),
        ("!(text > 1 || text == 'b')", False),
        ("!(text > 1 && text == 'b')", True),
        ("members.id || 'a'", False),
        ("text > 1 ? true : true", False),
        pytest.param(" || ".join(f"text == {n}" for n in range(100)) + " || text == 'a'", True, id="a long row"),
    ],
)
def test_a_guard_holds_only_when_that_is_certain(source, holds):
    assert Condition(Expression(source)).holds({"members": ["a", None], "text": "a"}) is holds

"""What each form means, and what is said of one that cannot be loaded."""

import re

import pytest

from gateway import ConfigError
from gateway.templates.expression import BadValue, Expression
from gateway.templates.template import Template
from gateway.values import decode, encode
from tests.virtual import Service, composed

SCOPE = decode(b"""{
    "path": {"user": "ann"}, "true": "field", "n": 0.1, "deep": {"x": {"b": {"c": 1}}}, "off": {"on": false},
    "rows": [{"id": 1, "owner": "ann", "on": true, "path": "x", "body": {"t": 1}}, {"id": 2}],
    "near": [1.000000000000000002, 1.000000000000000001], "tiny": [2e-400, 1e-400]
}""")


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("rows[?owner == $.path.user].id", "[1]"),
        ("rows[].[id, $.path.user]", '[[1,"ann"],[2,"ann"]]'),
        ('[true, false, null, 5, 0.50, -1, "true"]', '[true,false,null,5,0.50,-1,"field"]'),
        ("rows[?on == true].id", "[1]"),
        ("[!off.on, !path.user]", "[true,false]"),
        ("[a == b, a != b, a == null, a != null, a != 1, null == null]", "[false,false,true,false,true,true]"),
        ("[rows[].body, rows[?path == 'x'].id, rows[?@.body.t].id]", '[[{"t":1}],[1],[1]]'),
        ("[n + 0.2, n * 3 == 0.3, 1 - n, 1 / 8, -7 // 2, -7 % 2, 1 + 2 * 3]", "[0.3,true,0.9,0.125,-4,1,7]"),
        ("[near[0] == near[1], near[0] > near[1], length(unique(near))]", "[false,true,2]"),
        ("[min(near), sort(near)[0], min(tiny)]", "[1.000000000000000001,1.000000000000000001,1e-400]"),
        ("[floor(0.99999999999999999999), ceil(near[1])]", "[0,2]"),
        ("[`[1]` == `[true]`, `[1]` == `[1.0]`, contains(`[1]`, true)]", "[false,true,false]"),
        ("a ? 1 : 0 ? 2 : 3", "2"),
        ("let $x = 1 in let $x = 2, $y = $x in [$x, $y]", "[2,1]"),
        ("[[rows][0][1:][0].id, [rows][0][1:].id, [[1, a]][0][1:]]", "[2,[2],[null]]"),
        ("deep.*.b.c", "[1]"),
    ],
)
def test_a_form_means_what_it_reads_as(source, result):
    assert encode(Expression(source).evaluate(SCOPE)).decode() == result


@pytest.mark.parametrize("source", ["'9.90' < 5", "5 >= path.user", "'1' + 1", "a * 2", "1 / 0", "1 % 0.0", "-true"])
def test_an_operator_fails_on_what_it_cannot_use(source):
    with pytest.raises(BadValue):
        Expression(source).evaluate(SCOPE)


@pytest.mark.parametrize(
    ("text", "place", "remedy"),
    [
        ("{{ query.a }", "character 9", "a template ends with }}"),
        ("{{ query.a", "its end", "add }} at its end"),
        ("{{ {a: query.a }}", "character 14", "an object needs its own }"),
        ("{{ query.a == 'x }}", "character 12", "never closed"),
        ("{{ query.a = 1 }}", "character 9", "write == to compare"),
        ("{{ query.a[?b = 1] }}", "character 12", "write == to compare"),
        ("{{ query.a and query.b }}", "character 9", "write && for `and`"),
        ("{{ query.a or query.b }}", "character 9", "write || for `or`"),
        ("{{ not query.a }}", "character 5", "write ! for `not`"),
        ("{{ headers.x-tenant }}", "character 9", 'needs quotes: "x-tenant"'),
        ("{{ query.a.0 }}", "character 9", "write [0]"),
        ("{{ query.a ? 1 }}", "its end", "condition ? a : b"),
        ("{{ $query.a }}", "character 1", "write $.query"),
        ("{{ lenght(query) }}", "character 1", "did you mean 'length'"),
        ("{{ sort_by(query.a, b) }}", "character 1", "starts with &"),
        ("{{ query.a[?owner == path.user] }}", "character 19", "$.path.user for the template's `path`, or @.path.user"),
        ("{{ format_time(query.a, '%d', 'Mars') }}", "character 1", "unknown time zone"),
        ("{{ format_time(query.a, '%9999d') }}", "character 1", "unknown % directive"),
    ],
)
def test_an_error_gives_the_place_and_the_remedy(text, place, remedy):
    said = f"at {place}\\b.*{re.escape(remedy)}"
    with pytest.raises(ValueError, match=said):
        Template(text)
    with pytest.raises(ConfigError, match=said):
        composed("a: {upstream: a, path: /}", f'response: "{text}"', a=Service({}))

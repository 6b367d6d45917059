"""`require`: what cannot be compared refuses."""

import json

import pytest

from tests.virtual import Service, Simulated, virtual


def guarded(that, rest="proxy: {upstream: up}"):
    rule = json.dumps("{{ " + that + " }}", ensure_ascii=False)
    return Simulated(f"routes: [{{path: /, require: [{{that: {rule}}}], {rest}}}]", up=Service())


@pytest.mark.parametrize(
    ("that", "passing", "refused"),
    [
        ('!(body."função")', ["{}"], ['{"função": "admin"}', '{"fun\\u00e7\\u00e3o": 1}']),
        ("body.a == body.b", ['{"a": 1, "b": 1.0}'], ["{}", '{"a": null, "b": null}', '{"a": 1, "b": true}']),
        ("!(body.a != body.b)", ['{"a": "x", "b": "x"}'], ["{}"]),
        (
            "body.role != 'admin'",
            ["{}", '{"role": "x"}'],
            ['{"role": ["admin"]}', '{"role": 0}', '[{"role": "admin"}]'],
        ),
        ("body.id != `1`", ['{"id": 2}'], ['{"id": "1"}', '{"id": true}', '{"id": 1.00000000000000000001}']),
        ("!(body.n > `100`)", ['{"n": 100}', '{"n": 99.5}'], ['{"n": "500"}', '{"n": [500]}', "{}", '{"n": 101}']),
        ("body.n <= `100`", ['{"n": 100.00}'], ['{"n": 100.00000000000000000001}']),
        ("body.a == `null`", ["{}", '{"a": null}'], ['{"a": 0}', '{"a": []}']),
        ("body.a != `null`", ['{"a": []}', '{"a": false}'], ["{}"]),
        ("body.a[?b == null]", ['{"a": [{}]}'], ['{"a": [{"b": 1}]}']),
        ('!contains(`["admin"]`, body.role)', ['{"role": "x"}', "{}"], ['{"role": ["admin"]}', '{"role": "admin"}']),
        ("contains(body.a, body.b)", ['{"a": ["x", 1], "b": 1}'], ['{"a": [null]}', '{"a": [1], "b": true}']),
        ("!(body.a[?n > `5`])", ['{"a": [{"n": 1}]}', "{}"], ['{"a": [{"n": "9"}]}', '{"a": {"n": 9}}']),
        ("body.n < `5` || body.free", ['{"free": true}', '{"n": 1}'], ["{}", '{"n": "1"}']),
        ("!(body.n > `5` && body.big)", ["{}", '{"n": 1, "big": true}'], ['{"n": "9", "big": true}']),
        ("(body.a.n || `0`) < `5`", ["{}"], ['{"a": [{"n": 9}]}']),
        ("(length(body.a[*]) || `0`) < `2`", ['{"a": []}'], ['{"a": "xx"}']),
        ("!body.user.admin", ["{}", '{"user": {"admin": false}}'], ['{"user": {"admin": true}}']),
        ("!body.a[?bad].id", ['{"a": [{"id": 1}]}'], ['{"a": [{"id": 1, "bad": true}]}']),
    ],
)
@virtual
async def test_a_condition_holds_only_for_values_that_it_can_compare(that, passing, refused):
    gateway = guarded(that)
    got = {body: (await gateway.get("/", "POST", body=body.encode())).status for body in passing + refused}
    assert got == dict.fromkeys(passing, 200) | dict.fromkeys(refused, 403)


@virtual
async def test_a_missing_claim_does_not_equal_a_missing_field():
    assert (await guarded("body.tenant == headers.tenant").get("/", "POST", body=b"{}")).status == 403


@pytest.mark.parametrize(
    ("that", "query", "status"),
    [
        ("query.role != 'admin'", "role=admin&role=admin", 403),
        ("query.role != 'admin'", "role=user", 200),
        ("!(query.n > `5`)", "n=9", 403),
        ("!(to_number(query.n) > `5`)", "n=9x", 403),
        ("!(to_number(query.n) > `5`)", "n=4", 200),
        ("(to_number(query.n) || `1`) <= `5`", "n=9x", 403),
        ("(to_number(query.n) || `1`) <= `5`", "n=", 200),
        ("(to_number(query.n) || `1`) <= `5`", "", 200),
        ("not_null(to_number(query.n), `1`) <= `5`", "n=0x9", 403),
        ("to_number(query.n) != `9`", "n=9x", 403),
        ("query.n == 'all' || to_number(query.n) < `5`", "n=all", 200),
    ],
)
@virtual
async def test_a_parameter_is_text_or_a_list(that, query, status):
    assert (await guarded(that).get(f"/?{query}")).status == status


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("body.x == body.y", False),
        ("body.x != body.y", False),
        ("body.x == `null`", True),
        ("body.a[?gone == null].id", [1]),
        ("!body.x", True),
        ("!body.a[0].id", False),
    ],
)
@virtual
async def test_in_any_template_two_missing_values_are_not_equal_and_a_path_is_negated_whole(template, value):
    gateway = Simulated(
        f"routes: [{{path: /, methods: POST, compose: {{a: {{upstream: up, path: /}}}}, response: {{v: '{{{{ {template} }}}}'}}}}]",
        up=Service(),
    )
    assert (await gateway.get("/", "POST", body=b'{"a": [{"id": 1}, {"id": 2, "gone": 1}]}')).json() == {"v": value}

import pytest

from gateway.templates.expression import BadValue, Expression
from gateway.values import decode, encode


@pytest.mark.parametrize(
    ("source", "data", "result"),
    [
        ("[?v > `10`]", '[{"v":10.5},{"v":null},{"v":true}]', '[{"v":10.5}]'),
        ("[?@ >= 'b']", '["a","c",null]', '["c"]'),
        ("[sum(@), avg(@)]", "[0.10, 0.20]", "[0.3,0.15]"),
        ("[sum(@), avg(@)]", "[1, 3]", "[4,2.0]"),
        ("[sum(@), avg(@)]", "[]", "[0,null]"),
        ("sum(@)", "[9007199254740993, 0.5]", "9007199254740993.5"),
        ("[to_string(@), abs(@)]", "-1.10", '["-1.10",1.10]'),
        ("to_string(@)", '{"São":1.10}', r'"{\"São\":1.10}"'),
        (
            "map(&to_number(@), @)",
            '["1_000","nan","٣","","007","1.10","1e2",true]',
            "[null,null,null,null,7,1.10,100,null]",
        ),
        ("[add(a, b), subtract(a, b), multiply(a, b), divide(a, b)]", '{"a":19.90,"b":0.1}', "[20.0,19.8,1.99,199.0]"),
        ("[multiply(a, a), divide(a, `0`)]", '{"a":3}', "[9,null]"),
        ("map(&round(@, `2`), @)", "[2.675, -0.001, 3]", "[2.68,0.00,3.00]"),
        ("map(&to_number(@), @)", '["1e300","-1.5e-300"]', "[1e+300,-1.5e-300]"),
        ("round(@, `0`)", "2.5", "3"),
        (
            "[split(a, ','), split(b, ','), lower(a), upper(a)]",
            '{"a":"Pão,b","b":""}',
            '[["Pão","b"],[],"pão,b","PÃO,B"]',
        ),
        ("unique(@)", '[1,true,1.0,{"a":[1]},{"a":[1]},null,"1"]', '[1,true,{"a":[1]},null,"1"]'),
        ("group_by(@, &k)", '[{"k":1},{"k":"b"},{},{"k":1}]', '{"1":[{"k":1},{"k":1}],"b":[{"k":"b"}]}'),
        ("sort(@)", "[2,null,1.5,null]", "[1.5,2,null,null]"),
        ("sort_by(@, &k)", '[{},{"k":"b"},{"k":"a"}]', '[{"k":"a"},{"k":"b"},{}]'),
    ],
)
def test_a_function_gives_the_exact_result(source, data, result):
    assert encode(Expression(source).evaluate(decode(data.encode()))).decode() == result


@pytest.mark.parametrize(
    ("source", "data"),
    [
        ("sort(@)", '[1,"a"]'),
        ("sum(@)", "[1e999999]"),
        ("round(@, `9999`)", "1"),
        ("[?@ < `5`]", '["9.90"]'),
    ],
)
def test_a_value_that_a_function_cannot_use_is_an_error(source, data):
    with pytest.raises(BadValue):
        Expression(source).evaluate(decode(data.encode()))

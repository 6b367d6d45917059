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
        (
            "map(&to_epoch(@), @)",
            '["1970-01-02","1970-01-01t03:00:00+03:00","1969-12-31T23:59:59.25Z"]',
            "[86400,0,-0.75]",
        ),
        ("to_epoch(@)", '"2016-12-31T23:59:60Z"', "1483228800"),
        ("to_epoch(@)", '"2026-03-02T09:30:00.00000000000000000001Z"', "1772443800.00000000000000000001"),
        ("from_epoch(@)", "1772443800.0", '"2026-03-02T09:30:00Z"'),
        ("from_epoch(@)", "-0.75", '"1969-12-31T23:59:59.25Z"'),
        ("from_epoch(@)", "-1e-100", '"1969-12-31T23:59:59.999999999999999999999999999999Z"'),
        ("format_time(@, '%d/%m/%Y %H', 'America/Sao_Paulo')", '"2026-03-02T01:30:00Z"', '"01/03/2026 22"'),
        ("format_time(@, '%d/%m/%Y', 'America/Sao_Paulo')", '"2026-03-02"', '"02/03/2026"'),
        ("format_time(@, '%H:%M %z', 'Europe/Berlin')", '"2026-03-29T01:00:00Z"', '"03:00 +0200"'),
        ("format_time(@, '%H %f%%')", '"2026-03-02T01:30:00.999999999999999999999999999999-02:00"', '"03 999999%"'),
        ("[lookup(@, 'a'), lookup(@, 1), lookup(@, z), lookup(z, 'a')]", '{"a":1,"1":2}', "[1,2,null,null]"),
        ("[to_json(@), from_json(to_json(@)), base64(@)]", '"é"', '["\\"é\\"","é","w6k="]'),
        ("[length(uuid()), uuid() == uuid()]", "0", "[36,false]"),
        ("[trim(@), trim_left(@), trim_right(@, ' a')]", '" ba "', '["ba","ba "," b"]'),
        ("[pad_left(@, 3, '0'), pad_right(@, 2), pad_left(@, 0)]", '"7"', '["007","7 ","7"]'),
        ("[find_first(@, 'a'), find_last(@, 'a'), find_first(@, 'a', 1, 2)]", '"aba"', "[0,2,null]"),
        ("[replace(@, 'a', 'x', 1), split(@, '', 1)]", '"aba"', '["xba",["a","ba"]]'),
        ("[items(@), from_items(zip(keys(@), `[7,8]`))]", '{"a":1}', '[[["a",1]],{"a":7}]'),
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
        ("to_epoch(@)", '"2026-03-02T09:30:00"'),
        ("to_epoch(@)", '"2026-02-30"'),
        ("from_epoch(@)", "1772443800000"),
        ("format_time('2026-03-02', '%d', @)", '"../UTC"'),
        ("from_json(@)", '"{"'),
        ("from_items(@)", "[[1,2]]"),
        ("pad_left('', @)", "1e9"),
        ("pad_left('', @)", "1.5"),
    ],
)
def test_a_value_that_a_function_cannot_use_is_an_error(source, data):
    with pytest.raises(BadValue):
        Expression(source).evaluate(decode(data.encode()))

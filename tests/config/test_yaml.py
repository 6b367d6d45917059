import pytest

from gateway.config.document import parse
from gateway.sources import Unreadable
from gateway.values.yaml_nodes import document, value_of

READERS = {"configuration": lambda text: parse(text, {}).data, "schema": lambda text: value_of(document(text))}
TEXTS = ["yes", "off", "0o17", "017", "0x1", "1_000", "12:30", "2001-01-01", ".inf"]
PUNCTUATED = ["::1", ":80", "?a=1", "urn:a:", "/x?a=1", "http://a:80/x"]


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize(
    ("text", "value"),
    [
        *((f"[{', '.join(texts)}]", texts) for texts in (TEXTS, PUNCTUATED)),
        ("[1e3, -1.5, 0, ~, null, True, '1', !!str 1, '']", [1000.0, -1.5, 0, None, None, True, "1", "1", ""]),
        ("{200: a, null: b}", {"200": "a", "null": "b"}),
        ('{"a":1, "b" :2, "c":[3]}', {"a": 1, "b": 2, "c": [3]}),
        ("a: 'x :y *z.é'\nb: |\n  [?c] &d.e\n", {"a": "x :y *z.é", "b": "[?c] &d.e\n"}),
        ("[&padrão.v1 a, &b:c b, *padrão.v1, *b:c]", ["a", "b", "a", "b"]),
        ("[&a 1, *a, &a 2, *a]", [1, 1, 2, 2]),
        ("- &a {x: 1, y: 1}\n- {<<: *a, y: 2}", [{"x": 1, "y": 1}, {"x": 1, "y": 2}]),
        ('%YAML 1.2\n---\na: "\\u00e9\\/"', {"a": "é/"}),
    ],
)
def test_every_file_is_read_as_yaml_1_2(read, text, value):
    assert repr(read(text)) == repr(value)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("a: 1\nb: *hunter2", 2, "put quotes around"),
        ("a: 1\nb: hunter2: c\nd: 1", 2, "mapping values are not allowed"),
        ("a: 1\nb: [hunter2", 2, "did not find expected"),
        ("a: é\nb: \x1b", 2, "control character"),
        ("a: 1\n---\nb: 1", 3, "a single document"),
        pytest.param("- " * 200_000, None, "nested too deep", id="deep"),
    ],
)
def test_an_error_names_its_line_and_quotes_nothing(text, line, message):
    with pytest.raises(Unreadable, match=message) as caught:
        document(text)
    assert caught.value.line == line
    assert "hunter2" not in str(caught.value)

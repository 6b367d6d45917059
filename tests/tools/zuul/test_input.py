"""Files as people save them, bad input, and text that must stay text."""

import re

import pytest

from gateway.tools.zuul import CannotImport
from tests.command import command
from tests.paths import ROOT
from tests.tools.zuul.importing import reached
from tests.virtual import virtual

PROPERTIES = "# Cardápio\nzuul.routes.café.path=/café/**\nzuul.routes.café.url=http://a.test\nserver.port=81\n"
YML = "# Cardápio\nzuul:\n  routes:\n    café:\n      path: /café/**\n      url: http://a.test\nserver:\n  port: 81\n"
SHOP = "zuul.routes.shop.url=http://shop.test\n"


@pytest.mark.parametrize(("text", "ending"), [(PROPERTIES, "properties"), (YML, "yml"), (YML, "YAML")])
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.partition("\n")[2],
        lambda text: text.replace("\n", "  \n\n"),
        lambda text: text.replace("=", "\t= \t").replace(": ", " :   "),
        lambda text: text.replace("=", "\xa0=\xa0").rstrip(),
    ],
    ids=["crlf", "cr", "bom", "trailing", "spacing", "nbsp"],
)
def test_the_way_a_file_is_saved_changes_nothing(zuul, text, ending, save):
    assert zuul(save(text).encode(), ending=ending).text == zuul(PROPERTIES).text


def test_escapes_continuations_and_aliases_are_read(zuul):
    escaped = PROPERTIES.replace("é", "\\u00e9").replace("http://", "http\\://\\\n    ")
    merged = "x: &x {url: 'http://a.test', path: /no}\nzuul.routes.café: {<<: *x, path: /café/**}\nserver.port: 81"
    assert zuul(escaped).text == zuul(merged, ending="yml").text == zuul(PROPERTIES).text


@virtual
async def test_a_path_with_accents_matches_its_escaped_form(zuul):
    assert await reached(zuul(PROPERTIES).simulated(), "/caf%C3%A9/1") == ("cafe", "/1")


@pytest.mark.parametrize(
    ("text", "ending", "message"),
    [
        (PROPERTIES.encode("latin-1"), "properties", ":2: zuul.routes.caf\\udce9.path: this is not UTF-8"),
        (b"zuul.prefix=${p}\np=/caf\xe9", "properties", ":2: p: this is not UTF-8"),
        ("zuul:\n  routes:\n    [a.b]: /a", "yml", ":3: a key in brackets needs quotes"),
        (YML.encode("utf-16"), "yml", ":1: this is not UTF-8"),
        (SHOP.encode("utf-16-le"), "properties", ":1: a NUL character; save the file as UTF-8"),
        (SHOP, "txt", ": expected a name that ends in .properties"),
        ("", "yml", ": there is no zuul, ribbon, hystrix or eureka key"),
        (SHOP, "yml", ":1: expected `key: value` lines"),
        ("zuul:\n\troutes: {}", "yml", ":2: this is not valid YAML: YAML takes spaces, not tabs"),
        ("zuul:\n\xa0\xa0prefix: /a", "yml", ":2: the line is indented with non-breaking spaces"),
        ("zuul:\n  ignoredServices: *hunter2", "yml", ":2: this is not valid YAML: put quotes around"),
        ("zuul:\n  prefix: /a\n  prefix: /b", "yml", ":3: prefix: this key is given twice"),
        ("zuul.prefix: /a\nserver:\n  port:81", "yml", ":3: a key's colon needs a plain space"),
        ("ribbon:\n  ReadTimeout:\xa0500", "yml", ":2: a key's colon needs a plain space"),
        ("zuul: &a\n  routes: *a", "yml", ":2: the file expands too far"),
        ("a: 1\nzuul: \x1b", "yml", ":2: YAML cannot hold a control character"),
        (SHOP + "folder=C:\\users", "properties", ":2: \\u needs four hexadecimal digits"),
        (SHOP + "zuul.prefix=/\\ud800", "properties", ":2: zuul.prefix: a \\u escape gives half"),
        (SHOP + "server.port=hunter2", "properties", ":2: server.port: expected a whole number"),
        (SHOP + "server.address=a b", "properties", ":2: server.address: expected a host name"),
        (SHOP + "zuul.stripPrefix=hunter2", "properties", ":2: zuul.stripPrefix: expected true or false"),
        (SHOP + "zuul.sensitiveHeaders=a hunter2", "properties", ":2: zuul.sensitiveHeaders: expected header names"),
        (SHOP + "zuul.prefix=${P}", "properties", ":2: zuul.prefix: this cannot depend on the environment"),
        ("zuul.prefix=${a}\na=${b}\nb=${a}", "properties", ":1: zuul.prefix: its placeholders refer to each other"),
        ("zuul.routes.a.url=hunter2:80", "properties", ":1: zuul.routes.a.url: expected a URL that starts with"),
        ("zuul.routes.a.url=http://a?hunter2", "properties", ":1: zuul.routes.a.url: expected a URL such as"),
    ],
)
def test_bad_input_is_named_by_file_and_line_and_not_quoted(zuul, text, ending, message):
    with pytest.raises(CannotImport) as caught:
        zuul(text, ending=ending)
    assert str(caught.value).startswith(f"a.{ending}{message}")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "name", ["x\\nadmin\\:\\ true", "x\\u2028y\\u0085z", "null", "1", "{{a}}", "${HOME}", "'\"#", "日本"]
)
@virtual
async def test_a_routes_name_stays_text(zuul, name):
    result = zuul(f"zuul.routes.{name}.path=/a/**\nzuul.routes.{name}.url=http://a.test\nzuul.routes.{name}.odd=1")
    assert result.config().admin is None
    assert (await reached(result.simulated(), "/a/1"))[1] == "/1"
    assert len(result.notes.splitlines()) == 2


@pytest.mark.parametrize("base", ["/${HOME", "/{{path.x}}", "/a\"]'", "/a\\\\b", "/\\u200b"])
def test_a_url_stays_text(zuul, base):
    expected = "http://a.test" + base.encode().decode("unicode_escape")
    assert zuul(f"zuul.routes.a.url=http://a.test{base}").urls("a", HOME="no") == [expected]


@virtual
async def test_a_path_stays_text(zuul):
    gateway = zuul(SHOP + 'zuul.prefix=/v\nzuul.routes.shop.path=/a: "b" #50%').simulated()
    assert await reached(gateway, "/v/a:%20%22b%22%20%2350%25") == ("shop", "/a:%20%22b%22%20%2350%25")


def test_the_command_prints_the_file_and_the_notes_apart(zuul, tmp_path):
    result = zuul(PROPERTIES + "zuul.debug=true", profiles=["a", "b"])
    done = command("import-zuul", "a.properties", "--profile", "a", "--profile", "b", cwd=tmp_path, encoding="utf-8")
    assert done.returncode == 0
    assert done.stdout == result.text
    assert done.stderr == result.notes + "\n"


def test_the_command_fails_with_one_line_and_no_output(tmp_path):
    done = command("import-zuul", "gone.yml", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stdout == ""
    assert done.stderr == "gone.yml: cannot be read: No such file or directory\n"


def test_the_guides_example_is_what_the_importer_gives(zuul):
    guide = (ROOT / "docs/from-zuul.md").read_text(encoding="utf-8")
    given, printed, told = (
        re.search(rf"```{kind}\n(.*?)```", guide, re.S)[1] for kind in ("properties", "yaml", "text")
    )
    result = zuul(given)
    assert result.text.endswith(printed)
    assert result.notes.replace("a.properties", "application.properties") + "\n" == told


@pytest.mark.parametrize(
    ("unused", "ending"),
    [
        ("# Cardápio\ninfo.descrição=São Paulo".encode("latin-1"), "properties"),
        (b"info.half=\\ud800", "properties"),
        (b"=========", "properties"),
        (b"info:\n  version: @project.version@-x # Maven's\n  tags:\n    - @tag@", "yml"),
        (b"cors:\n  [/**]: {allowedOrigins: '*'}", "yml"),
    ],
)
def test_a_key_that_is_not_used_stops_nothing(zuul, unused, ending):
    assert zuul(unused + b"\nzuul.routes.shop.url: http://shop.test", ending=ending).text == zuul(SHOP).text


def test_a_list_may_be_written_with_empty_brackets(zuul):
    assert zuul(SHOP + "zuul.ignoredPatterns[]=/a,/b").paths == ["/a", "/b", "/shop/**"]

"""XML as JSON, and what reading it can cost."""

import asyncio
import json
import tracemalloc
from xml.sax.saxutils import escape, quoteattr

import pytest
import xmltodict
from hypothesis import given
from hypothesis import strategies as st

from gateway.features.compose.xml import MAX_NAMES, MAX_TAG, read_xml, xml_to_json
from tests.virtual import virtual

LIMIT = 2**20
names = st.sampled_from(["a", "b", "n:é"])
texts = st.text(' \n"\\<&xé😀', max_size=4) | st.just("long " * 14_000)


def element(name, attributes, content):
    written = "".join(f" {key}={quoteattr(value)}" for key, value in attributes.items())
    return f"<{name}{written}>{''.join(content)}</{name}>"


def elements(content):
    return st.builds(element, names, st.dictionaries(names, texts, max_size=2), st.lists(content, max_size=4))


@given(elements(st.recursive(texts.map(escape), elements, max_leaves=12)))
def test_a_document_reads_as_another_converter_reads_it(document):
    assert xml_to_json(document.encode(), [], 100 * LIMIT).decode() == json.dumps(
        xmltodict.parse(document), ensure_ascii=False, separators=(",", ":")
    )


def with_defaults(count, value, elements):
    declared = b" ".join(b'k%d CDATA "%b"' % (n, value) for n in range(count))
    return b"<!DOCTYPE r [<!ATTLIST a %b>]><r>%b</r>" % (declared, b"<a/>" * elements)


def test_a_declared_default_is_read():
    assert json.loads(xml_to_json(with_defaults(1, b"x", 1), [], LIMIT)) == {"r": {"a": {"@k0": "x"}}}


@pytest.mark.parametrize("form", [b"<r>%b</r>", b"<r><![CDATA[%b]]></r>"])
def test_text_may_be_longer_than_a_tag(form):
    assert json.loads(xml_to_json(form % (b"x" * 2 * MAX_TAG), [], 3 * MAX_TAG)) == {"r": "x" * 2 * MAX_TAG}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (with_defaults(1, b"x" * 30_000, 8000), "larger than"),
        (with_defaults(100, b"", 8000), "larger than"),
        (with_defaults(101, b"", 1), "over 100 attributes"),
        (b"<r>" + b'"' * (LIMIT - 10) + b"</r>", "larger than"),
        (b"<r><!--" + b"x" * 2 * MAX_TAG + b"--></r>", "a tag or a comment"),
        (b"<r>" * 100_000, "too deep"),
    ],
    ids=["a long default", "many defaults", "too many", "escapes", "a comment", "deep"],
)
def test_a_document_past_a_limit_is_refused_in_little_memory(document, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            xml_to_json(document, [], LIMIT)
        assert tracemalloc.get_traced_memory()[1] < 8 * LIMIT
    finally:
        tracemalloc.stop()


def test_a_document_with_too_many_names_is_refused():
    document = b"<r>%b</r>" % b"".join(b"<a%d/>" % number for number in range(MAX_NAMES))
    with pytest.raises(ValueError, match="different names"):
        xml_to_json(document, [], LIMIT)


@virtual
async def test_a_parse_takes_turns_and_ends_when_it_is_cancelled():
    parse = asyncio.create_task(read_xml(b"<r>" + b"<a/>" * 100_000 + b"</r>", [], LIMIT))
    for _ in range(3):
        await asyncio.sleep(0)
    assert parse.cancel()
    await asyncio.sleep(0)
    assert parse.cancelled()

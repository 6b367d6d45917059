import pytest

from tests.virtual import Service, composed, virtual

CHARSETS = [
    *[(name, "shift_jis", "日本語〜") for name in ("Shift_JIS", "x-sjis")],
    *[(name, "cp932", "①髙") for name in ("Shift_JIS", "Windows-31J", "MS932")],
    ("EUC-JP", "euc_jp", "日本語"),
    ("ISO-2022-JP", "iso2022_jp", "日本語"),
    *[(name, "gbk", "朱镕基") for name in ("GB2312", "GBK", "x-gbk", "GB18030")],
    ("Big5", "big5", "繁體"),
    *[(name, "cp949", "똠방") for name in ("EUC-KR", "ks_c_5601-1987", "windows-949")],
    ("windows-874", "cp874", "ไทย"),
    ("ISO-8859-8-I", "iso8859_8", "שלום"),
    ("x-cp1251", "cp1251", "да"),
    ("KOI8-R", "koi8_r", "да"),
    ("ISO-8859-1", "latin_1", "ação"),
    ("IBM01140", "cp1140", "é€"),
    *[("UTF-16", codec, "é😀") for codec in ("utf_16", "utf_16_be", "utf_16_le")],
    *[("UTF-32", codec, "é😀") for codec in ("utf_32", "utf_32_be", "utf_32_le")],
    ("ISO-8859-1", "utf_8_sig", "é"),
]


async def read(body, content_type, step="format: xml"):
    a = Service(body, headers=[(b"content-type", content_type.encode())])
    return await composed(f"a: {{upstream: a, path: /, {step}}}", a=a).get()


@pytest.mark.parametrize(("name", "codec", "text"), CHARSETS)
@virtual
async def test_text_is_read_in_the_charset_that_xml_or_the_header_declares(name, codec, text):
    declared = f'<?xml version="1.0" encoding="{name}"?><a>{text}</a>'.encode(codec)
    responses = [
        await read(declared, "application/xml"),
        await read(f"<a>{text}</a>".encode(codec), f"text/xml; charset={name}"),
        await read(f'{{"a": "{text}"}}'.encode(codec), f"application/json; charset={name}", ""),
    ]
    assert [each.json() for each in responses] == [{"a": text}] * 3


@pytest.mark.parametrize(("name", "status"), [("utf-16", 200), ("punycode", 502), ("made-up", 502), ("ascii", 502)])
@virtual
async def test_a_wrong_declaration_is_a_failure_unless_it_cannot_be_true(name, status):
    assert (await read(f"<?xml version='1.0' encoding='{name}'?><a>é</a>".encode(), "text/xml")).status == status


@pytest.mark.parametrize(
    ("content_type", "start", "end"),
    [
        ("text/xml; charset=iso-8859-1", "", b"\xe9&#8364;"),
        ("text/xml", '<?xml version="1.0" encoding="windows-1252"?>', b"\xe9\x80"),
        ("text/xml", "", "é€".encode()),
        ("text/plain; charset=iso-8859-1", "", None),
    ],
)
@virtual
async def test_content_is_sent_in_the_charset_that_it_declares(content_type, start, end):
    a = Service({})
    step = f"method: POST, headers: {{Content-Type: {content_type}}}, content: '{start}<a/>{{{{ query.q }}}}'"
    response = await composed(f"a: {{upstream: a, path: /, {step}}}", a=a).get("/?q=%C3%A9%E2%82%AC")
    assert response.status == (200 if end else 400)
    assert [each.body for each in a.requests] == ([f"{start}<a/>".encode() + end] if end else [])

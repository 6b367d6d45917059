import gzip

import pytest
from werkzeug import Request as WerkzeugRequest

from tests.virtual import Service, Simulated, virtual

FORM = {"content-type": "application/x-www-form-urlencoded"}
MULTIPART = {"content-type": "multipart/form-data; boundary=edge"}
ECHO = "{body: '{{ body }}', files: '{{ files }}'}"


def multipart(*parts, boundary="edge"):
    pieces = [f"--{boundary}\r\nContent-Disposition: form-data; {head}\r\n\r\n{data}\r\n" for head, data in parts]
    return "".join([*pieces, f"--{boundary}--\r\n"]).encode()


def serving(route="", top="", response=ECHO, up=None):
    steps = "{a: {upstream: up, method: POST, path: /}}"
    text = f"{top}\nroutes: [{{path: /, methods: POST, compose: {steps}, response: {response}, {route}}}]"
    return Simulated(text, up=up or Service({}))


PHOTO = ('name="photo"; filename="é.png"\r\nContent-Type: image/png', "12345")
DESCRIBED = {"photo": {"filename": "é.png", "content_type": "image/png", "size": 5}}


@pytest.mark.parametrize(
    ("headers", "sent", "body", "files"),
    [
        (FORM, b"a=1&b=x+%C3%A9&a=2&c=", {"a": ["1", "2"], "b": "x é", "c": ""}, {}),
        (FORM | {"content-encoding": "gzip"}, gzip.compress(b"a=1", mtime=0), {"a": "1"}, {}),
        (FORM, b' {"a": "b=c"}', {"a": "b=c"}, {}),
        (MULTIPART, multipart(('name="a"', "1"), PHOTO, ('name="a"', "é")), {"a": ["1", "é"]}, DESCRIBED),
        (MULTIPART, multipart(('name="photo"; filename=""', "")), {}, {}),
        (MULTIPART, multipart(), {}, {}),
    ],
)
@virtual
async def test_a_form_fills_body_and_files(headers, sent, body, files):
    assert (await serving().get("/", "POST", headers, sent)).json() == {"body": body, "files": files}


@pytest.mark.parametrize(
    ("headers", "sent", "status"),
    [
        (FORM, b"a=1&" * 1000, 413),
        (MULTIPART, multipart(*[('name="a"', "")] * 1001), 413),
        (MULTIPART, multipart(PHOTO)[:-8], 400),
        (MULTIPART, multipart(('filename="a"', "1")), 400),
        (MULTIPART, b"a=1", 400),
        (MULTIPART, multipart(('name="a"' + ";" * 40, "1")), 400),
        ({"content-type": "multipart/form-data"}, multipart(PHOTO), 400),
        ({"content-type": FORM["content-type"] + "; charset=latin-1"}, b"a=1", 415),
        (MULTIPART, multipart(('name="a"\r\nContent-Transfer-Encoding: base64', "YQ==")), 415),
    ],
    ids=range(9),
)
@virtual
async def test_a_form_that_cannot_be_read_is_refused(headers, sent, status):
    assert (await serving().get("/", "POST", headers, sent)).status == status


@pytest.mark.parametrize(
    ("cors", "headers", "status"),
    [
        ("", {}, 403),
        ("", {"sec-fetch-site": "same-origin"}, 200),
        ("cors: {origins: ['https://b.test']}", {}, 403),
        ("cors: {origins: ['https://a.test']}", {}, 200),
        ("cors: {origins: ['*']}", {"cookie": "a=1"}, 403),
        ("cors: {origins: ['https://a.test'], credentials: true}", {"cookie": "a=1"}, 200),
    ],
)
@virtual
async def test_a_page_on_another_origin_sends_a_form_only_where_it_could_send_json(cors, headers, status):
    headers = FORM | headers | {"origin": "https://a.test"}
    assert (await serving(top=cors).get("/", "POST", headers, b"a=1")).status == status


@virtual
async def test_a_route_with_a_schema_takes_no_form():
    assert (await serving("request: {body: {type: object}}").get("/", "POST", FORM, b"a=1")).status == 415


@pytest.mark.parametrize(
    ("parts", "status"),
    [([PHOTO], 200), ([PHOTO, PHOTO], 400), ([('name="photo"', "1")], 400), ([(PHOTO[0], "123456")], 403)],
)
@virtual
async def test_a_condition_judges_a_file(parts, status):
    gateway = serving("require: [{that: '{{ files.photo.size <= 5 }}'}]")
    assert (await gateway.get("/", "POST", MULTIPART, multipart(*parts))).status == status


@virtual
async def test_a_form_sent_again_with_another_boundary_is_written_once(tmp_path):
    gateway, statuses = serving("idempotency: true", f"store: {tmp_path}/state", up=(up := Service({}))), []
    for boundary, part in (("one", PHOTO), ("two", PHOTO), ("two", (PHOTO[0], "other"))):
        headers = {"content-type": f"multipart/form-data; boundary={boundary}", "idempotency-key": "k"}
        statuses.append((await gateway.get("/", "POST", headers, multipart(part, boundary=boundary))).status)
    assert (statuses, len(up.requests)) == ([200, 200, 422], 1)


@virtual
async def test_a_cache_keys_on_a_cookie_that_is_read_though_it_is_told_to_ignore_the_header():
    route = "path: /, cache: {ttl: 1m, ignore_headers: [Cookie]}, compose: {a: {upstream: up, path: /}}"
    gateway = Simulated(f"routes: [{{{route}, response: '{{{{ cookies.id }}}}'}}]", up=Service({}))
    for cookie, value in (("id=a; id=z", "a"), ('x=1; id="b"', "b")):
        response = await gateway.get(headers={"cookie": cookie})
        assert response.json() == value
        assert "private" in response.header("cache-control")


@virtual
async def test_a_step_sends_a_file_on_with_its_bytes():
    fields = "{file: '{{ files.photo }}', tag: '{{ body.tag }}', none: '{{ body.none }}', meta: {n: 1}}"
    step = f"{{upstream: up, method: POST, path: /, multipart: {fields}}}"
    gateway = Simulated(f"routes: [{{path: /, methods: POST, compose: {{a: {step}}}}}]", up=(up := Service({})))
    data = bytes(range(256)) + b"\r\n--\r\n"
    photo = ('name="photo"; filename="a\\"b.png"\r\nContent-Type: image/png', "DATA")
    sent = multipart(photo, ('name="tag"', "é"), ('name="tag"', "b")).replace(b"DATA", data)
    assert (await gateway.get("/", "POST", MULTIPART, sent)).status == 200
    [got] = up.requests
    form = WerkzeugRequest.from_values(method="POST", data=got.body, content_type=got.header("content-type"))
    with form:
        file = form.files["file"]
        assert (file.filename, file.content_type, file.read()) == ('a"b.png', "image/png", data)
        assert form.form.to_dict(flat=False) == {"tag": ["é", "b"], "meta[n]": ["1"]}

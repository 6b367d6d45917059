import pytest

from gateway import ConfigError, create_app
from tests.http.test_forms import DESCRIBED, FORM, MULTIPART, PHOTO, multipart, serving
from tests.virtual import Service, Simulated, virtual

FIELDS = "{required: [qty], properties: {qty: {type: integer}, tag: {type: array}, gift: {default: false}}}"
RULES = f"request: {{form: {FIELDS}, files: {{photo: {{types: [image/*], max_size: 5B}}}}}}"
QTY = ('name="qty"', "2")


@virtual
async def test_templates_and_conditions_see_converted_fields():
    gateway = serving(RULES + ", require: [{that: '{{ body.qty < 3 && length(body.tag) == `2` }}'}]")
    sent = multipart(QTY, PHOTO, ('name="tag"', "a"), ('name="tag"', "b"))
    body = {"qty": 2, "tag": ["a", "b"], "gift": False}
    assert (await gateway.get("/", "POST", MULTIPART, sent)).json() == {"body": body, "files": DESCRIBED}


@pytest.mark.parametrize(
    ("parts", "status", "pointer"),
    [
        ([('name="qty"', "x"), PHOTO], 422, "/qty"),
        ([QTY], 422, "/photo"),
        ([QTY, ('name="photo"; filename=""', "")], 422, "/photo"),
        ([QTY, (PHOTO[0].replace("image/png", "text/html"), "1")], 422, "/photo"),
        ([QTY, (PHOTO[0] + ";a=b,text/html", "1")], 422, "/photo"),
        ([QTY, PHOTO, ('name="other"; filename="a"', "1")], 422, ""),
        ([QTY, (PHOTO[0], "123456")], 413, None),
        ([QTY, PHOTO, PHOTO], 400, None),
        ([QTY, QTY, PHOTO], 400, None),
        ([QTY, ('name="Qty"', "9"), PHOTO], 400, None),
        ([QTY, ('name="photo"', "text")], 400, None),
    ],
)
@virtual
async def test_a_form_that_does_not_fit_is_refused(parts, status, pointer):
    response = await serving(RULES).get("/", "POST", MULTIPART, multipart(*parts))
    assert (response.status, response.json().get("errors", [{}])[0].get("pointer")) == (status, pointer)


@pytest.mark.parametrize(
    ("headers", "sent", "status"), [(FORM, b"qty=1", 200), (FORM, b'{"qty": 1}', 415), ({}, b"{}", 415), ({}, b"", 422)]
)
@virtual
async def test_only_a_form_fits_a_forms_schema(headers, sent, status):
    assert (await serving(f"request: {{form: {FIELDS}}}").get("/", "POST", headers, sent)).status == status


@virtual
async def test_a_field_for_several_files_is_always_a_list():
    gateway = serving("request: {files: {photo: {max_count: 2}}}")
    one, two, three = [await gateway.get("/", "POST", MULTIPART, multipart(*[PHOTO] * n)) for n in (1, 2, 3)]
    assert (one.json()["files"], two.status, three.status) == ({"photo": [DESCRIBED["photo"]]}, 200, 422)


def application(request):
    return create_app({"version": 1, "routes": [{"path": "/", "methods": "POST", "request": request, "respond": {}}]})


def test_the_document_has_the_fields_and_the_files():
    fields = {"qty": {"type": "integer"}}
    app = application({"form": {"properties": fields}, "files": {"photo": {"types": "image/png", "max_size": "5B"}}})
    fields["photo"] = {"type": "string", "format": "binary", "maxLength": 5}
    assert app.openapi()["paths"]["/"]["post"]["requestBody"]["content"] == {
        "multipart/form-data": {
            "schema": {"type": "object", "properties": fields, "required": ["photo"]},
            "encoding": {"photo": {"contentType": "image/png"}},
        }
    }


def test_a_schema_for_json_does_not_go_with_files():
    with pytest.raises(ConfigError, match="put the fields in `form`"):
        application({"body": {"type": "object"}, "files": {"photo": {}}})


@pytest.mark.anyio
async def test_check_knows_the_forms_names(cli):
    body = "['{{ body.qyt }}', '{{ files.foto.size }}', '{{ files.photo.size }}']"
    result = await cli("check", f"routes: [{{path: /, methods: POST, {RULES}, respond: {{body: {body}}}}}]")
    assert "qyt" in result.output
    assert "foto" in result.output
    assert "2 warnings" in result.output


@virtual
async def test_a_header_that_is_a_list_gives_a_line_for_each_item():
    gateway = Simulated(
        "routes: [{path: /, respond: {headers: {Set-Cookie: [a=1, 'b={{ query.b }}', 'c={{ query.c }}']}}}]"
    )
    assert [value for name, value in (await gateway.get("/?b=2")).headers if name == b"set-cookie"] == [b"a=1", b"b=2"]


@pytest.mark.parametrize(
    ("sent", "body"),
    [
        (b"", {"gift": False}),
        (b"gift=on&qty=&note=", {"gift": True, "note": ""}),
        (b"qty=2&note=on", {"gift": False, "qty": 2, "note": "on"}),
    ],
)
@virtual
async def test_a_browsers_boxes_and_blank_inputs_fit_their_types(sent, body):
    fields = "{gift: {type: boolean, default: false}, qty: {type: integer}, note: {type: string}}"
    response = await serving(f"request: {{form: {{properties: {fields}}}}}").get("/", "POST", FORM, sent)
    assert response.json().get("body") == body


@virtual
async def test_a_required_number_cannot_be_left_blank():
    response = await serving(f"request: {{form: {FIELDS}}}").get("/", "POST", FORM, b"qty=")
    assert response.json()["errors"] == [{"in": "body", "pointer": "/qty", "detail": "This is required."}]


@virtual
async def test_a_proxy_sets_a_response_header_that_is_a_list():
    rules = "{set: {Set-Cookie: [a=1, 'b={{ query.b }}']}}"
    up = Service({}, headers=[(b"set-cookie", b"z=0")])
    gateway = Simulated(f"routes: [{{path: /, proxy: {{upstream: up, response_headers: {rules}}}}}]", up=up)
    assert [value for name, value in (await gateway.get("/?b=2")).headers if name == b"set-cookie"] == [b"a=1", b"b=2"]

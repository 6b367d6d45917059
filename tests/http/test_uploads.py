"""Large forms, from a real client to applications that parse them with their own code."""

import asyncio
import errno
import hashlib
import os
import random
import tempfile

import httpx
import psutil
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from werkzeug import Request as WerkzeugRequest

from gateway.http.multipart import Splitter
from gateway.http.spool import Room
from tests.http.test_forms import multipart
from tests.wire import eventually

pytestmark = pytest.mark.anyio

LARGE = random.Random(1).randbytes(1_300_000) + b"\r\n--\r\n"
STEP = "upstream: up, method: POST, path: /photos, multipart: {file: '{{ files.photo }}', note: '{{ body.note }}'}"
GUARDS = "request: {files: {photo: {types: image/*}}}, require: [{that: '{{ files.photo.size > 0 }}'}]"
HEAD = b'--edge\r\nContent-Disposition: form-data; name="photo"; filename="a"\r\n\r\n'


def seen(name, data):
    return {"name": name, "sha": hashlib.sha256(data).hexdigest()}


class Media:
    """It answers with the statuses that it is given, and then with 200."""

    def __init__(self):
        self.statuses, self.got, self.deleted = [], [], 0
        self.app = Starlette(routes=[Route("/{rest:path}", self.handle, methods=["POST", "DELETE"])])

    async def handle(self, request):
        if request.method == "DELETE":
            self.deleted += 1
        elif request.url.path == "/declined":
            return JSONResponse({}, 402)
        else:
            async with request.form() as form:
                file = form.get("file") or form["photo"]
                self.got.append(seen(file.filename, await file.read()))
        return JSONResponse({"id": 1}, self.statuses.pop(0) if self.statuses else 200)


@pytest.fixture
async def media(asgi):
    media = Media()
    media.url = await asgi(media.app)
    return media


def config(url, route="", upstream="", top="", handler=f"compose: {{a: {{{STEP}}}}}"):
    routes = f"routes: [{{path: /, methods: POST, {handler}, {route}}}]"
    return f"upstreams: {{up: {{urls: '{url}', {upstream}}}}}\n{routes}\n{top}"


async def post(gateway, data=LARGE, name="é.png"):
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as client:
        files, headers = {"photo": (name, data, "image/png")}, {"idempotency-key": "k"}
        return await client.post(gateway.url, files=files, data={"note": "x"}, headers=headers)


def room_of(gateway):
    return gateway.worker.gateway.compiled.build.running(Room)[0]


def begun(length):
    framing = b"Content-Length: %d" % length if length else b"Transfer-Encoding: chunked"
    return b"POST / HTTP/1.1\r\nHost: a\r\nContent-Type: multipart/form-data; boundary=edge\r\n%b\r\n\r\n" % framing


async def status_of(peer):
    return int((await asyncio.wait_for(peer.reader.readline(), 10)).split()[1])


@pytest.mark.parametrize("upstream", ["retry: {methods: [POST], statuses: [503]}", "deduplicates: true"])
async def test_a_spooled_file_is_sent_again_whole(serve, media, transport, upstream):
    media.statuses = [504 if "dedup" in upstream else 503]
    gateway = await serve(config(media.url, GUARDS, f"transport: {transport}, {upstream}"))
    assert (await post(gateway)).status_code == 200
    assert media.got == [seen("é.png", LARGE)] * 2
    await eventually(lambda: room_of(gateway).used == 0)


@pytest.mark.parametrize("handler", [{}, {"handler": "proxy: {upstream: up}"}], ids=["step", "proxy"])
@pytest.mark.parametrize("guards", ["", GUARDS], ids=["plain", "guarded"])
async def test_a_spooled_form_is_written_once_whatever_its_boundary(serve, media, handler, guards):
    gateway = await serve(config(media.url, f"idempotency: true, {guards}", **handler))
    statuses = [(await post(gateway, data)).status_code for data in (LARGE, LARGE, LARGE[:-1] + b"x")]
    assert (statuses, media.got) == ([200, 200, 422], [seen("é.png", LARGE)])
    await eventually(lambda: room_of(gateway).used == 0)


async def test_an_upload_is_undone(serve, media):
    later = "b: {upstream: up, method: POST, path: /declined, needs: a}"
    gateway = await serve(config(media.url, handler=f"compose: {{a: {{{STEP}, undo: {{path: /1}}}}, {later}}}"))
    assert (await post(gateway)).status_code == 402
    await eventually(lambda: media.deleted == 1 and room_of(gateway).used == 0)


@pytest.mark.parametrize("name", ['a"; name="x', "a\r\nX: 1", "ação ☃.png", "../../etc/x", "a;b\\"])
async def test_a_files_name_stays_text(serve, upstream, name):
    up = await upstream()
    await post(await serve(config(up.url)), b"1", name)
    [got] = up.requests
    kind = "multipart/form-data; boundary=" + got.body[2:42].decode()
    with WerkzeugRequest.from_values(method="POST", data=got.body, content_type=kind) as form:
        [(field, file)] = form.files.items(multi=True)
        assert (field, file.read(), len(file.headers)) == ("file", b"1", 2)
        assert file.filename == name.replace("\r\n", "%0D%0A").replace("\\", "%5C")


@pytest.mark.parametrize(
    ("limits", "route", "length", "sent"),
    [
        ("file: 1KiB", "", 50_000_000, HEAD + b"x" * 2000),
        ("", "request: {files: {photo: {max_size: 1KiB}}}", 50_000_000, HEAD + b"x" * 2000),
        ("form_parts: 2", "", 50_000_000, (HEAD + b"\r\n") * 4),
        ("part: 1KiB", "", 50_000_000, HEAD.replace(b'; filename="a"', b"") + b"x" * 2000),
        ("spool: 2MiB", "", 50_000_000, b""),
        ("", "body_limit: 2MiB", 50_000_000, b""),
        ("spool: 1MiB", "", None, b"%x\r\n%b\r\n" % (len(HEAD + LARGE), HEAD + LARGE)),
    ],
    ids=range(7),
)
async def test_a_form_past_a_limit_is_refused_before_it_ends(serve, dead_url, limits, route, length, sent):
    gateway = await serve(config(dead_url, route, top=f"limits: {{{limits}}}"))
    assert await status_of(await gateway.connect(begun(length) + sent)) == 413
    assert room_of(gateway).used == 0


async def test_a_full_spool_refuses_others_until_its_client_leaves(serve, media):
    gateway = await serve(config(media.url, top="limits: {spool: 2MiB}"))
    slow = await gateway.connect(begun(2_000_000) + HEAD + LARGE)
    await eventually(lambda: room_of(gateway).used > len(LARGE))
    assert await status_of(await gateway.connect(begun(2_000_000))) == 503
    slow.writer.transport.abort()
    await eventually(lambda: room_of(gateway).used == 0)
    assert (await post(gateway)).status_code == 200


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")  # noqa: PTH110
async def test_a_full_disk_is_a_503(serve, dead_url, monkeypatch, caplog):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "r+b"))  # noqa: PTH123, SIM115
    gateway = await serve(config(dead_url))
    assert await status_of(await gateway.connect(begun(2_000_000) + HEAD + b"x" * 100)) == 503
    assert os.strerror(errno.ENOSPC) in caplog.text


async def test_an_upload_takes_little_memory_and_leaves_no_file(launch, media, tmp_path):
    (folder := tmp_path / "spool").mkdir()
    size = int(os.environ.get("UPLOAD_BYTES", "40000000"))
    gateway = await launch(config(media.url, f"idempotency: true, {GUARDS}"), env=os.environ | {"TMPDIR": str(folder)})
    process = psutil.Process(gateway.process.pid)

    def is_spooling():
        return any(str(folder) in str(each.resolve()) for each in type(folder)(f"/proc/{process.pid}/fd").iterdir())

    before = peak = process.memory_info().rss
    sending = asyncio.create_task(post(gateway, data := bytes(size)))
    while not (await asyncio.wait([sending], timeout=0.01))[0]:
        peak = max(peak, process.memory_info().rss)
    assert (sending.result().status_code, media.got) == (200, [seen("é.png", data)])
    assert peak - before < 15 * 2**20
    print("ADDED", (peak - before) / 2**20)
    await eventually(lambda: not is_spooling())
    await gateway.connect(begun(2_000_000) + HEAD + LARGE)
    await eventually(is_spooling)
    gateway.process.kill()
    await gateway.ended()
    assert not list(folder.iterdir())


def test_a_files_place_and_the_digest_do_not_depend_on_how_the_body_arrives():
    chance = random.Random(0)
    for _ in range(300):
        words = ["\r\n", "--", "edg", "x--edge", "\r\n--edgex", "\r", "a"]
        files = ["".join(chance.choices(words, k=chance.randrange(8))) for _ in range(3)]
        files = ["y" + each if each.startswith("--edg") else each for each in files]
        body = multipart(*(('name="f"; filename="f"', each) for each in files))
        splitter, size = Splitter(b"edge", 100, 1000, lambda name: None), chance.randrange(1, 40)
        for at in range(0, len(body), size):
            splitter.feed(body[at : at + size])
        assert splitter.finish() == hashlib.sha256(body.replace(b"--edge", b"--\0")).digest()
        assert [body[part.end - part.size : part.end].decode() for part in splitter.parts] == files

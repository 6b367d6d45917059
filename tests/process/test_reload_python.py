import signal

import pytest

from tests.wire import eventually

pytestmark = pytest.mark.anyio

ROUTES = "routes: [{path: /, policies: [{python: 'edited:Stamp'}], compose: {a: {python: 'edited:step'}}}]"
MODULE = """
from gateway.resilience import Policy
from neighbour import WORD

def step(context):
    return {"word": WORD}

class Stamp(Policy):
    count = 0

    def wrap(self, inner):
        async def stamped(request):
            self.count += 1
            return (await inner(request)).with_headers({"x-stamp": f"old {self.count}"})
        return stamped
"""


@pytest.mark.parametrize("watches", [True, False], ids=["watch", "SIGHUP"])
async def test_an_edit_takes_effect_unless_it_fails_to_load(launch, tmp_path, watches):
    (tmp_path / "edited.py").write_text(MODULE)
    (tmp_path / "neighbour.py").write_text("WORD = 1")
    gateway = await launch(ROUTES, *["--watch"] * watches)

    async def after(name, text, logged="reloaded"):
        before = gateway.log.count(logged)
        (tmp_path / name).write_text(text)
        if not watches:
            gateway.process.send_signal(signal.SIGHUP)
        await eventually(lambda: gateway.log.count(logged) > before)
        response = await gateway.get()
        return response.body, response["x-stamp"]

    assert await after("neighbour.py", "WORD = 2") == (b'{"word":2}', "old 1")
    assert await after(gateway.file.name, gateway.file.read_text() + "\n") == (b'{"word":2}', "old 2")
    assert await after("neighbour.py", "WORD = x", "reload failed") == (b'{"word":2}', "old 3")
    assert await after("neighbour.py", "WORD = 3") == (b'{"word":3}', "old 1")
    assert await after("edited.py", MODULE.replace("old", "new")) == (b'{"word":3}', "new 1")

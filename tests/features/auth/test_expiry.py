import asyncio

import pytest

from gateway.resilience import clock
from gateway.tools.clock import VirtualLoop
from tests.features.auth.tokens import SECRET, guarded, token
from tests.virtual import Service, virtual

AUTH = f"{{secret: {SECRET}, issuer: us, audience: api, leeway: 10s}}"


@pytest.mark.parametrize("begins", ["nbf", "iat"])
def test_a_token_is_valid_between_its_dates_on_the_loops_clock(begins):
    async def statuses():
        gateway, found = guarded(AUTH, Service({})), []
        headers = {"authorization": token(exp=1200, **{begins: 1100})}
        for date in (1089, 1090, 1209, 1210):
            await asyncio.sleep(date - clock.now())
            found.append((await gateway.get(headers=headers)).status)
        return found

    with asyncio.Runner(loop_factory=lambda: VirtualLoop(epoch=1000)) as runner:
        assert runner.run(statuses()) == [401, 200, 200, 401]


@pytest.mark.parametrize("value", ["soon", [], {}, float("inf"), float("nan")])
@pytest.mark.parametrize("claim", ["exp", "nbf", "iat"])
@virtual
async def test_a_date_that_is_no_number_is_refused(claim, value):
    assert (await guarded(AUTH, Service({})).get(headers={"authorization": token(**{claim: value})})).status == 401

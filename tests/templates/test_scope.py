import json

import pytest

from tests.virtual import Simulated, virtual


@pytest.mark.parametrize("names", ["keys($)", "keys(@)", "let $all = $ in keys($all)", "[1, 2][*].keys($) | [0]"])
@virtual
async def test_the_whole_scope_has_the_same_names_whether_or_not_the_time_is_read(names):
    async def answer(other):
        route = {"path": "/", "respond": {"body": ["{{ " + names + " }}", "{{ [" + names + ", " + other + "] }}"]}}
        return (await Simulated(f"routes: [{json.dumps(route)}]").get()).json()

    alone, (beside, time) = await answer("now()")
    assert alone == beside == (await answer("1"))[0]
    assert "query" in alone
    assert time.endswith("Z")

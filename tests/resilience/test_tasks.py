import asyncio
from contextvars import ContextVar

from gateway.resilience.tasks import Tasks
from tests.virtual import now, virtual


@virtual
async def test_stopping_waits_for_a_time_and_cancels_the_rest():
    tasks = Tasks()
    brief, long = tasks.run("brief", asyncio.sleep(1, "done")), tasks.run("long", asyncio.sleep(60))
    await tasks.stop(5)
    assert (brief.result(), long.cancelled(), len(tasks), now()) == ("done", True, 0, 5)


@virtual
async def test_work_inherits_no_context_and_is_logged_and_restarted_when_it_fails(caplog):
    tasks, variable, seen = Tasks(), ContextVar("request", default=None), []

    async def fail():
        seen.append(variable.get())
        raise ValueError

    variable.set("a request's")
    tasks.run("once", fail())
    tasks.repeat("again", fail)
    await tasks.stop(1.5)
    assert seen == [None] * 3
    assert caplog.messages.count("once failed") == 1
    assert caplog.messages.count("again failed, and will be restarted") == 2

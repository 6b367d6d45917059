"""A request's cost has a budget. It is counted in bytecodes, which a slow or busy machine does not change."""

import sys

import pytest

from gateway.model.plan import EdgeLayer
from gateway.runtime import stack
from loadtests.bytecodes import WORKLOADS, measure, table

PYTHON = (3, 11)
"""Each version of Python compiles to other bytecodes. The budgets are for the one that CI runs."""
BUDGETS = {"proxy": 3558, "two steps": 6987, "page": 28025}
SLACK = 10
"""How far above its count a budget is set. That is less than the cheapest layer costs."""

pytestmark = pytest.mark.skipif(sys.version_info[:2] != PYTHON, reason="the budgets are for another version of Python")


def check(name):
    counts, budget = measure(name), BUDGETS[name]
    total = counts.total()
    update = f"set BUDGETS[{name!r}] in tests/test_bytecodes.py to {total + SLACK}"
    assert total <= budget, (
        f"`{name}` takes {total:,} bytecodes, and its budget is {budget:,}. These cost most:\n{table(counts, 15)}\n"
        f"`python -m loadtests.bytecodes '{name}'` lists them all: compare that before and after your change.\n"
        f"A feature that is off must cost nothing. If every request needs this work, {update}."
    )
    assert total > 0.97 * budget, f"`{name}` has become cheaper. To keep the gain, {update}."


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_request_stays_within_its_budget(name):
    check(name)


@pytest.mark.parametrize("name", WORKLOADS)
def test_one_more_layer_is_over_the_budget_even_if_it_does_nothing(name, monkeypatch):
    class IdleLayer(EdgeLayer[bool]):
        key = "idle"
        is_always_on = True

        def wrap(self, inner, build):
            async def passed_on(request):
                return await inner(request)

            return passed_on

    monkeypatch.setattr(stack, "EDGE", [*stack.EDGE, IdleLayer])
    with pytest.raises(AssertionError, match="These cost most"):
        check(name)

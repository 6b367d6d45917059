"""When a value that only sometimes misfits raises no alarm. Any condition that could help is trusted to."""

from collections.abc import Iterable, Iterator

from gateway.model.route import RouteConfig
from gateway.model.step import StepConfig
from gateway.templates.expression import Expression
from gateway.templates.needs import Read
from gateway.templates.template import expressions_in
from gateway.templates.tree import Node
from gateway.tools.types.fitting import Misfit


def is_guarded(route: RouteConfig, step: StepConfig, part: Expression) -> bool:
    """Whether some condition may rule out a value that comes from another step."""
    steps = route.compose or {}
    if any(read[:1] in ((), ("steps",), ("responses",)) for read in step.reads.get("when", ())):
        return True
    if any(read[:1] == ("item",) for read in part.reads) and (step.item_condition or "[?" in (step.each or "")):
        return True
    return any(
        steps[name].fail_when or steps[name].require or (step.when and steps[name].condition) for name in step.inputs
    )


def is_trusted(route: RouteConfig, step: StepConfig, part: Expression, misfit: Misfit) -> bool:
    if misfit.code.startswith("undocumented"):  # an upstream's record that is passed on may have more than is needed
        written = {name for node in part.tree.walk() if node.kind == "object" for name in node.value}
        return not part.from_client and misfit.way[-1] not in written
    if (misfit.outages and step.optional) or (not part.from_client and is_guarded(route, step, part)):
        return True
    conditions = expressions_in([step.when, *(each.that for each in route.require)])
    if _overlap(part.reads, [read for each in conditions for read in each.reads]):
        return True
    if misfit.code in ("not_in_enum", "wrong_type"):
        return _tests_its_own_value(part.tree)
    if any(node.kind == "call" and node.value.name == "lookup" for node in part.tree.walk()):
        return True  # its table may have every key
    undeclared = {"headers", "cookies", "files"} | (set() if route.request and route.request.query else {"query"})
    return any(read[0] in undeclared for read in part.reads if read)


def _overlap(reads: Iterable[Read], others: list[Read]) -> bool:
    return any(read[: len(other)] == other[: len(read)] for read in reads for other in others)


def _tests_its_own_value(tree: Node) -> bool:
    """As in `kind == 'old' ? 'new' : kind`."""
    for node in tree.walk():
        if node.kind == "projection" and len(node.children) > 2:
            return True
        if node.kind in ("choice", "and"):
            condition, *results = node.children
            if set(_operands(condition)) & {each for result in results for each in result.walk()}:
                return True
    return False


def _operands(condition: Node) -> Iterator[Node]:
    for node in condition.walk():
        if node.kind in ("compare", "call") and not node.is_null_test:
            yield from (each for each in node.children if each.kind != "literal")

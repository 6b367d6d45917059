"""What is declared of a function."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gateway.templates.comparing import JSON_TYPES, Unusable
from gateway.templates.tree import Node
from gateway.templates.types import Type
from gateway.templates.work import BYTES_PER_STEP
from gateway.values.needs import DECODED, Needs


class Parameter(NamedTuple):
    name: str
    """As JMESPath writes it: `number`, `string|array`, `array-number`, `any`, or `&` for a key."""
    types: frozenset[type] | None
    item_types: frozenset[type] | None

    @classmethod
    def named(cls, name: str) -> "Parameter":
        kinds, _, items = name.partition("-")
        return cls(name, _classes(kinds), _classes(items))


def _classes(kinds: str) -> frozenset[type] | None:
    return frozenset(each for each, kind in JSON_TYPES.items() if kind in kinds.split("|")) or None


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    run: Callable[..., Any]
    """For a key, it is given the list of what the key gives for each item."""
    parameters: Sequence[Parameter]
    required: int
    is_variadic: bool
    result: Type | Callable[..., Type]
    """Its type, or what gives that from the types of its arguments."""
    needs: Callable[[Needs], Sequence[Needs]] | None = None
    """What it needs of each argument, given what is needed of its result. By default, all is decoded."""
    steps: int = 12
    """The [work](work.py) of one call."""
    item_steps: int = 8
    """The work for each item of an argument. With 0, neither its arguments' size nor its result's matters."""
    text_bytes: int = BYTES_PER_STEP
    """How much of a text it reads in one step."""
    is_deep: Callable[..., bool] | None = None
    """Whether, with these arguments, it compares all that is inside the first."""
    in_guard: Callable[..., Any] | None = None
    """What runs in a guard, if that is stricter."""
    converts: bool = False
    """Whether it gives its argument in another form, and is no test."""
    reads_root: str | None = None
    """A name of the scope that it reads. It is given `$` as its last argument."""
    checks: Mapping[int, Callable[[str], object]] = field(default_factory=dict)
    """By position, what refuses a literal text when the file loads."""

    @property
    def label(self) -> str:
        return f"{self.name}()" if self.name.isidentifier() else f"`{self.name}`"

    def parameter(self, at: int) -> Parameter:
        return self.parameters[min(at, len(self.parameters) - 1)]

    def needs_of(self, count: int, wanted: Needs) -> list[Needs]:
        needs = self.needs(wanted) if self.needs else [DECODED]
        return [needs[min(at, len(needs) - 1)] for at in range(count)]

    def problem_with(self, arguments: Sequence[Node]) -> str | None:
        least, most = self.required, len(self.parameters)
        if len(arguments) < least or (len(arguments) > most and not self.is_variadic):
            count = f"at least {least}" if self.is_variadic else least if least == most else f"{least} to {most}"
            return f"{self.label} takes {count} argument{'s' * (most != 1)}, not {len(arguments)}"
        for at, argument in enumerate(arguments):
            if argument.kind == "key" and self.parameter(at).name != "&":
                return "& goes only where a function such as sort_by() takes an expression"
            if argument.kind != "key" and self.parameter(at).name == "&":
                return f"argument {at + 1} of {self.label} is applied to each item, so it starts with &, as in &price"
            if at in self.checks and argument.kind == "literal" and isinstance(argument.value, str):
                try:
                    self.checks[at](argument.value)
                except Unusable as error:
                    return f"it {error}"
        return None

    def wrong_type(self, at: int, value: Any) -> Unusable:
        _, types, item_types = parameter = self.parameter(at)
        if item_types and type(value) in (types or ()):
            value = next(item for item in value if type(item) not in item_types)
        takes = parameter.name.replace("|", " or ")
        return Unusable(f"gave {self.label} {JSON_TYPES[type(value)]}, where it takes {takes}")


def function(signature: str, result: Type | Callable[..., Type], **facts: Any) -> Callable[[Any], Function]:
    """In the signature, `?` marks an optional parameter, and `*` one that may be repeated."""
    names = signature.split()
    parameters = [Parameter.named(name.rstrip("?*")) for name in names]
    required = sum(not name.endswith("?") for name in names)
    return lambda run: Function(run.__name__.strip("_"), run, parameters, required, "*" in signature, result, **facts)

"""Validates values against a JSON Schema, and words the errors for a client. No error repeats a client's value."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from gateway.openapi.choices import without_branch_errors
from gateway.openapi.directions import Direction, directed
from gateway.openapi.effort import effort, is_recursive
from gateway.openapi.implied import with_implied_types
from gateway.openapi.keywords import Keywords

if TYPE_CHECKING:
    from jsonschema_rs import Draft202012Validator, ValidationError

MAX_ERRORS = 50
_EFFORT_FOR_ALL = 30_000
_EFFORT_FOR_ONE = 1_000_000
_MAX_NAME = 64
_MAX_DETAIL = 200


class Violation(NamedTuple):
    path: Sequence[str | int]
    detail: str

    @property
    def pointer(self) -> str:
        """RFC 6901. A name may be the client's own, so a long one is cut."""
        return "".join("/" + str(name)[:_MAX_NAME].replace("~", "~0").replace("/", "~1") for name in self.path)


def compile_schema(schema: Any, **options: Any) -> "Draft202012Validator":
    """Raises ValueError. The validator takes only plain values, so not the `Number` subclass of float."""
    import jsonschema_rs  # only a file with a schema loads it

    try:
        return jsonschema_rs.Draft202012Validator(
            schema, validate_formats=True, offline=True, mask="The value", **options
        )
    except ValueError as error:
        if str(error) == "Recursion limit reached":
            raise ValueError("it is nested too deep; move its inner parts to $defs") from None
        raise


class Validator:
    def __init__(self, schema: Any, direction: Direction = "request") -> None:
        """For a schema that needs no file. Raises ValueError."""
        self._keywords = Keywords()
        self._schema = without_branch_errors(self._keywords.rewritten(with_implied_types(directed(schema, direction))))
        self._validator = compile_schema(self._schema, **self._keywords.options())
        self._is_recursive = is_recursive(self._schema)

    def violations(self, value: Any, size: int = 0) -> list[Violation]:
        """All of them, or only the first or none in particular where more would cost much. `size` is in bytes."""
        with self._keywords.checking(size):
            is_valid = self._validator.is_valid(value)
            if self._keywords.gave_up:
                return [Violation([], self._keywords.gave_up)]
            found = [] if is_valid else self._explained(value)
            if is_valid or (found and not self._keywords.gave_up):
                return found
        return [Violation([], "The value does not fit the schema.")]

    def _explained(self, value: Any) -> list[Violation]:
        cost = effort(value, self._schema)
        if cost is not None and cost <= _EFFORT_FOR_ALL:
            errors = self._validator.iter_errors(value)
        elif not self._is_recursive or (cost is not None and cost <= _EFFORT_FOR_ONE):
            errors = self._first_error(value)
        else:
            return []
        return list(islice((each for error in errors for each in _worded(error)), MAX_ERRORS))

    def _first_error(self, value: Any) -> Iterator["ValidationError"]:
        from jsonschema_rs import ValidationError

        try:
            self._validator.validate(value)
        except ValidationError as error:
            yield error


def _worded(error: "ValidationError") -> Iterator[Violation]:
    path, kind, facts = error.instance_path, error.kind.name, error.kind.as_dict()
    if kind == "required":
        yield Violation([*path, str(facts["property"])], "This is required.")
    elif kind in ("additionalProperties", "unevaluatedProperties"):
        names: Any = facts["unexpected"]
        yield from (Violation([*path, name], "This is not allowed.") for name in names)
    elif kind == "propertyNames":
        yield Violation(path, "The name of a member is not allowed.")
    elif kind == "falseSchema":
        is_choice = error.schema_path[-1:] == ["else"]
        yield Violation(
            path, "The value does not fit one of the allowed forms." if is_choice else "This is not allowed."
        )
    elif kind == "not":
        yield Violation(path, "This value is not allowed.")
    else:
        yield Violation(path, f"{error.message[:_MAX_DETAIL]}.")

"""Where a value that is sent does not fit the type that an upstream takes."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias

from gateway.openapi.normal import Located
from gateway.openapi.query import from_text
from gateway.templates.inference import kinds_in_words
from gateway.templates.types import UNKNOWN, Alternative, Field, Type, items_of, of, union
from gateway.values import as_text
from gateway.values.spelling import nearest, suggestion

Encoding: TypeAlias = Literal["json", "text", "part"]
"""`text` is that of a URL, a header or a form. A `part` of a multipart form is text or a file."""
Way: TypeAlias = tuple[str | int | None, ...]
"""Fields and positions. None is any item of a list."""

_MOST_DEPTH = 24
_MOST_MISFITS = 50
_MOST_SHOWN = 12


class Misfit(NamedTuple):
    code: str
    problem: str
    """What follows the value's name in a sentence."""
    remedy: str
    way: Way = ()
    is_certain: bool = True
    """If not, only some values are at fault, and a condition could rule those out."""
    written_as: str | None = None
    """The name that a missing field was probably given."""
    outages: frozenset[str] = frozenset()


class Fitting:
    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], list[Misfit]] = {}
        self._depth = 0

    def misfits(self, given: Type, wanted: Type, encoding: Encoding) -> list[Misfit]:
        if given is wanted or "unknown" in wanted.kinds or not wanted.kinds or self._depth > _MOST_DEPTH:
            return []
        key = (given.alternatives, wanted.alternatives, encoding)
        if key not in self._known:
            self._known[key] = []  # a recursive type fits where it meets itself again
            self._depth += 1
            self._known[key] = list(dict.fromkeys(islice(self._all(given, wanted, encoding), _MOST_MISFITS)))
            self._depth -= 1
        return self._known[key]

    def _all(self, given: Type, wanted: Type, encoding: Encoding) -> Iterator[Misfit]:
        known = [each for each in given.alternatives if not each.is_unproven]
        values = [each for each in known if each.kind != "null"]
        takers = {each: _takers(each, wanted, encoding) for each in values}
        for each in values:
            if takers[each]:
                yield from self._inside(each, takers[each], encoding)
            elif (is_certain := each.is_written or not any(takers.values())) or each.schema:
                yield _wrong_type(each, wanted, is_certain)
        nulls = [each for each in known if each.kind == "null"]
        if nulls and encoding == "json" and "null" not in wanted.kinds:
            outages = frozenset[str]().union(*(each.outages for each in nulls if all(one.outages for one in nulls)))
            when = f"is null while {' or '.join(sorted(outages))} is failing" if outages else "may be null"
            problem = f"{when if values else 'is null'}, where it takes {_in_words(wanted)}"
            remedy = "give it a default with ||, or require it"
            yield Misfit("null_not_allowed", problem, remedy, is_certain=not values, outages=outages)

    def _inside(self, given: Alternative, takers: list[Alternative], encoding: Encoding) -> Sequence[Misfit]:
        if given.kind == "unknown":
            return []
        if given.kind not in ("array", "object"):
            return list(_scalar(given, takers, encoding))
        if given.kind == "array":
            options = [list(self._items(given, each, encoding)) for each in takers]
        elif objects := [each for each in takers if each.kind == "object"]:
            options = [list(self.fields(given, each, encoding, objects)) for each in objects]
        else:
            return []
        return min(options, key=_distance)

    def _items(self, given: Alternative, wanted: Alternative, encoding: Encoding) -> Iterator[Misfit]:
        """A list that is written out has its items as fields."""
        taken = wanted.members or UNKNOWN if wanted.kind == "array" else of(wanted)
        written: dict[int | None, Type] = {int(at): each.type for at, each in given.fields.items()}
        for at, item in (written or {None: items_of(of(given))}).items():
            yield from _below(at, self.misfits(item, taken, encoding))

    def fields(
        self, given: Alternative, wanted: Alternative, encoding: Encoding, options: Sequence[Alternative]
    ) -> Iterator[Misfit]:
        """`options` are all the objects that are taken here. A name that any of them has is no mistake."""
        names = dict.fromkeys(name for each in options for name in each.fields)
        is_open = any(each.members is not None for each in options)
        strays = [name for name in given.fields if name not in names]
        for name, member in wanted.fields.items():
            if member.required and not _may_be_left_out(member.type) and (missing := _missing(name, given, strays)):
                strays = [each for each in strays if each != missing.written_as]
                yield missing
        for name in () if is_open else strays:
            is_certain = _is_closed(wanted) or bool(given.picked_by or nearest(name, names.keys() - given.fields))
            hint = suggestion(name, names) if len(names) <= _MOST_SHOWN or nearest(name, names) else ""
            yield Misfit("undocumented_field", f"is not in its document{hint}", "correct the name", (name,), is_certain)
        for name, member in given.fields.items():
            if (taken := _field_type(name, member.type, wanted, options)) is not None:
                yield from _below(name, self.misfits(member.type, taken, encoding))


def _field_type(name: str, given: Type, wanted: Alternative, options: Sequence[Alternative]) -> Type | None:
    if name not in wanted.fields:
        return wanted.members
    if sum(len(each.values or ()) for each in given.alternatives) > 1:  # each value may choose another option
        return union(*(each.fields[name].type for each in options if name in each.fields))
    return wanted.fields[name].type


def _below(step: str | int | None, misfits: list[Misfit]) -> Iterator[Misfit]:
    return (each._replace(way=(step, *each.way)) for each in misfits)


def _distance(misfits: list[Misfit]) -> tuple[int, ...]:
    """The option that was meant is the one whose tag fits, and then the one with the fewest mistakes."""
    certain = [each for each in misfits if each.is_certain]
    return sum(each.code == "not_in_enum" and len(each.way) == 1 for each in certain), len(certain), len(misfits)


def _missing(name: str, given: Alternative, strays: list[str]) -> Misfit | None:
    member = given.fields.get(name, Field(UNKNOWN, required=False))
    if member.required or (name not in given.fields and given.members is not None):
        return None
    if name in given.fields:
        problem = "is required, and may be missing"
        return Misfit(
            "missing_field", problem, "require it, or give it a default", (name,), False, None, member.outages
        )
    if near := nearest(name, strays):
        problem = f"is required, and the step sends {near!r}; did you mean {name!r}?"
        return Misfit("missing_field", problem, "correct the name", (name,), written_as=near)
    return Misfit("missing_field", "is required, and is not sent", "send it", (name,))


def _schemas(*written: Located | None) -> Iterator[dict[str, Any]]:
    return (each.value for each in written if each and isinstance(each.value, dict))


def _may_be_left_out(value: Type) -> bool:
    schemas = _schemas(value.schema, *(each.schema for each in value.alternatives))
    return any(each.get("default") is not None for each in schemas)


def _is_closed(wanted: Alternative) -> bool:
    schemas = _schemas(wanted.schema, wanted.schema and wanted.schema.resolved())
    return any(each.get("additionalProperties") is False for each in schemas)


def _takers(given: Alternative, wanted: Type, encoding: Encoding) -> list[Alternative]:
    return [each for each in wanted.alternatives if _takes(each, given, encoding)]


def _takes(wanted: Alternative, given: Alternative, encoding: Encoding) -> bool:
    """Whether its kind can be right. Text may spell anything, and a computed number may be whole."""
    kinds = (given.kind, wanted.kind)
    if given.kind in (wanted.kind, "unknown") or "unknown" in kinds or kinds == ("integer", "number"):
        return True
    if kinds == ("number", "integer"):
        return all(each % 1 == 0 for each in given.values) if given.values else given.schema is None
    if encoding == "json" or wanted.kind == "null":
        return False
    if given.kind == "array":  # it repeats the parameter
        return len(given.fields) == 1
    if wanted.kind == "array":
        return bool(_takers(given, wanted.members or UNKNOWN, encoding))
    if given.kind == "object":
        return encoding == "part" and wanted.kind == "string"
    return "string" in kinds or kinds == ("integer", "boolean")


def _in_words(value: Type) -> str:
    is_whole = "integer" in value.kinds and "number" not in value.kinds
    words = kinds_in_words(value.without("null") if len(value.kinds) > 1 else value)
    return words.replace("a number", "a whole number") if is_whole else words


def _wrong_type(given: Alternative, wanted: Type, is_certain: bool) -> Misfit:
    what = repr(given.values[0]) if given.is_written and given.values else kinds_in_words(of(given))
    what = what.lower() if given.kind == "boolean" else what
    remedy = "send that type"
    if not given.is_written and given.kind == "string" and wanted.kinds & {"integer", "number"}:
        remedy = "apply to_number()"
    elif not given.is_written and given.kind in ("integer", "number") and "string" in wanted.kinds:
        remedy = "apply to_string()"
    problem = f"{'is' if is_certain else 'may be'} {what}, where it takes {_in_words(wanted)}"
    return Misfit("wrong_type", problem, remedy, is_certain=is_certain)


def _scalar(given: Alternative, takers: list[Alternative], encoding: Encoding) -> Iterator[Misfit]:
    if not (refused := [value for value in given.values or () if not any(_has(e, value, encoding) for e in takers)]):
        return
    single = [one for each in takers for one in (items_of(of(each)).alternatives or [each])]
    allowed = list(dict.fromkeys(as_text(value) for each in single for value in each.values or ()))
    verb, shown = "is" if given.is_written else "may be", " or ".join(repr(each) for each in refused[:_MOST_SHOWN])
    if not allowed:
        problem = f"{verb} {shown}, where it takes {_in_words(of(*single))}"
        yield Misfit("wrong_type", problem, "send that type", is_certain=given.is_written)
        return
    listed = ", ".join(allowed[:_MOST_SHOWN]) + (", ..." if len(allowed) > _MOST_SHOWN else "")
    near = nearest(as_text(refused[0]), allowed) if given.is_written else None
    problem = f"{verb} {shown}, where it takes one of: {listed}" + (f"; did you mean {near!r}?" if near else "")
    remedy = "send one of those" if given.is_written else "narrow its own enum, or map the value with lookup()"
    yield Misfit("not_in_enum", problem, remedy, is_certain=given.is_written)


def _has(wanted: Alternative, value: Any, encoding: Encoding) -> bool:
    if encoding != "json":
        text = as_text(value)
        if wanted.kind == "array":
            items = (wanted.members or UNKNOWN).alternatives
            spellings = ([text], re.split(r"[,|\t ]", text))
            return any(all(any(_has(e, word, encoding) for e in items) for word in words) for words in spellings)
        if wanted.values is not None and text in map(as_text, wanted.values):
            return True
        value = from_text(text, {wanted.kind})
        if isinstance(value, str) and wanted.kind in ("integer", "number", "boolean"):
            return False
    return wanted.values is None or value in wanted.values

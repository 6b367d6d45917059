"""How two types of a response differ for a client."""

from collections.abc import Iterator

from gateway.core.changes import Change, listed
from gateway.templates.types import NEVER, Field, Type, as_one_object, items_of

_DEEPEST = 24


def shape_changes(old: Type, new: Type, what: str = "its response") -> list[Change]:
    return list(_Comparison(what).of(old, new, "", 0))


def _when(outages: frozenset[str]) -> str:
    return f" while {' or '.join(sorted(outages))} is failing" * bool(outages)


def _nulls(value: Type) -> list[frozenset[str]]:
    """For each way in which it is known to be null, the outages that this takes."""
    return [each.outages for each in value.alternatives if each.kind == "null" and not each.is_unproven]


class _Comparison:
    def __init__(self, what: str) -> None:
        self._what = what
        self._seen: dict[object, object] = {}

    def _name(self, at: str) -> str:
        return f"{at.removeprefix('.')} in {self._what}" if at else self._what

    def of(self, old: Type, new: Type, at: str, depth: int) -> Iterator[Change]:
        yield from self._kinds(old, new, self._name(at))
        # Schemas refer to themselves.
        key = tuple(tuple((id(each.fields), id(each.members)) for each in side.alternatives) for side in (old, new))
        if key in self._seen or depth > _DEEPEST:
            return
        self._seen[key] = old, new
        if "array" in old.kinds & new.kinds:
            yield from self.of(items_of(old.only("array")), items_of(new.only("array")), f"{at}[]", depth + 1)
        if "object" in old.kinds & new.kinds:
            yield from self._objects(old, new, at, depth + 1)

    def _kinds(self, old: Type, new: Type, name: str) -> Iterator[Change]:
        known = old.kinds | ({"integer"} if "number" in old.kinds else set())
        if _is_open(new) and not _is_open(old) and old.kinds:
            yield Change("security", "shows_more", f"may now give anything as {name}")
        if "unknown" not in old.kinds and old.kinds and (gained := new.kinds - known - {"null", "unknown"}):
            yield Change("breaking", "type_changed", f"may now give {listed(gained)} as {name}")
        was, now = _nulls(old), _nulls(new)
        fresh = [each for each in now if not any(not other or (each and each <= other) for other in was)]
        if fresh:
            outages = frozenset().union(*fresh) if all(fresh) else frozenset()
            yield Change("breaking", "field_nullable", f"may now give null as {name}{_when(outages)}")

    def _objects(self, old: Type, new: Type, at: str, depth: int) -> Iterator[Change]:
        was, now = (as_one_object(each.only("object", "unknown")) for each in (old, new))
        if now.members is not None and was.members is None and not _is_open(new) and not _is_picked(new):
            yield Change("security", "shows_more", f"now shows all that an upstream gives in {self._name(at)}")
        elif was.members is not None and now.members is None and not _is_picked(old):
            yield Change("breaking", "field_removed", f"now gives only the fields that it names in {self._name(at)}")
        elif was.members is not None and now.members is not None:
            yield from self.of(was.members, now.members, f"{at}.*", depth)
        for name in dict.fromkeys([*was.fields, *now.fields]):
            before, after, place = was.fields.get(name), now.fields.get(name), f"{at}.{name}"
            if after is None:
                yield Change("breaking", "field_removed", f"no longer gives {self._name(place)}")
            elif before is None:
                if (was.members or NEVER) is NEVER or _is_picked(old):
                    yield Change("security", "field_added", f"now shows {self._name(place)}")
            else:
                yield from self._presence(before, after, self._name(place))
                yield from self.of(before.type, after.type, place, depth)

    def _presence(self, old: Field, new: Field, name: str) -> Iterator[Change]:
        if not new.required and (old.required or (old.outages and (new.outages - old.outages or not new.outages))):
            yield Change("breaking", "field_optional", f"may now leave out {name}{_when(new.outages - old.outages)}")


def _is_open(value: Type) -> bool:
    return any(each.kind == "unknown" and not each.picked_by for each in value.alternatives)


def _is_picked(value: Type) -> bool:
    unknown = [each for each in value.alternatives if each.kind == "unknown"]
    return bool(unknown) and all(each.picked_by for each in unknown)

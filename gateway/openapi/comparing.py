"""How two JSON Schemas differ in what they accept. A keyword with no rule here counts in both directions."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

_IGNORED = frozenset(
    {"title", "description", "example", "examples", "deprecated", "externalDocs", "$comment", "$schema", "$defs"}
)
_DEEPEST = 64
_LEAST = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_MOST = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_CONSTRAINTS = ("pattern", "format", "multipleOf", "uniqueItems")
_TYPES = ("null", "boolean", "integer", "number", "string", "array", "object")


class Difference(NamedTuple):
    is_wider: bool
    is_narrower: bool
    place: str
    text: str


def differences(old: Any, new: Any) -> list[Difference]:
    """Both are standalone schemas. Annotations, and where a part is written, make no difference."""
    comparison = _Comparison(old, new)
    found = list(comparison.of(old, new, ""))
    for pair in comparison.later:  # it may be below a `not` or a `oneOf`, so it counts in both directions
        found += (each._replace(is_wider=True, is_narrower=True) for each in comparison.of(*pair))
    return found


def _resolved(schema: Any, root: Any) -> Any:
    if not isinstance(schema, dict):
        return schema if schema is False else {}
    own = {key: each for key, each in schema.items() if key not in _IGNORED and not key.startswith("x-")}
    if "const" in own and "enum" not in own:
        own["enum"] = [own.pop("const")]
    if not isinstance(reference := own.pop("$ref", None), str):
        return own
    target = _resolved(root.get("$defs", {}).get(reference.rpartition("/")[2]), root)
    if target is False or not own:
        return target
    return {"allOf": [target, own]} if target.keys() & own.keys() else target | own


def _types(written: Any) -> set[str]:
    types = {written} if isinstance(written, str) else set(written or _TYPES)
    return types | {"integer"} if "number" in types else types


def _values(listed: Any) -> set[str]:
    return {json.dumps(each, sort_keys=True, ensure_ascii=False) for each in listed}


class _Comparison:
    def __init__(self, old: Any, new: Any) -> None:
        self._roots = old, new
        self._seen: dict[tuple[int, int], object] = {}
        self._depth = 0
        self.later: list[tuple[Any, Any, str]] = []
        """What is too deep to compare at once, since a chain of references can be thousands long."""

    def of(self, old: Any, new: Any, at: str) -> list[Difference]:
        if self._depth >= _DEEPEST:
            self.later.append((old, new, f"...{at[-_DEEPEST:]}"))
            return []
        self._depth += 1
        found = list(self._of(old, new, at))
        self._depth -= 1
        return found

    def _of(self, old: Any, new: Any, at: str) -> Iterator[Difference]:
        if isinstance(old, dict) and isinstance(new, dict):
            if (id(old), id(new)) in self._seen:
                return
            self._seen[id(old), id(new)] = old, new
        old, new = map(_resolved, (old, new), self._roots)
        if old is False or new is False:
            if old != new:
                yield Difference(old is False, new is False, at, "is now allowed" if old is False else "is now refused")
            return
        for key in dict.fromkeys([*old, *new]):
            if key == "properties":
                yield from self._properties(old, new, at)
            else:
                yield from self._keyword(key, old.get(key), new.get(key), at)

    def _properties(self, old: Any, new: Any, at: str) -> Iterator[Difference]:
        for name in dict.fromkeys([*old.get("properties", ()), *new.get("properties", ())]):
            pair = (each.get("properties", {}).get(name, each.get("additionalProperties")) for each in (old, new))
            yield from self.of(next(pair), next(pair), f"{at}.{name}")

    def _keyword(self, key: str, old: Any, new: Any, at: str) -> Iterator[Difference]:
        if key in ("items", "additionalProperties"):
            yield from self.of(old, new, at + ("[]" if key == "items" else ".*"))
        elif key in ("allOf", "anyOf", "oneOf", "prefixItems") and old and new and len(old) == len(new):
            for one, other in zip(old, new, strict=True):
                yield from self._both_ways(self.of(one, other, at), key == "oneOf")
        elif key == "required":
            was, now = set(old or ()), set(new or ())
            yield from (Difference(False, True, f"{at}.{name}", "is now required") for name in sorted(now - was))
            yield from (Difference(True, False, f"{at}.{name}", "is no longer required") for name in sorted(was - now))
        elif key == "type" or (key == "enum" and old is not None and new is not None):
            was, now = map(_types if key == "type" else _values, (old, new))
            if was - now:
                yield Difference(False, True, at, f"can no longer be {' or '.join(sorted(was - now))}")
            if now - was:
                yield Difference(True, False, at, f"may now be {' or '.join(sorted(now - was))}")
        elif self._differs(old, new):
            yield _bound(key, old, new, at)

    def _both_ways(self, found: list[Difference], applies: bool) -> Iterator[Difference]:
        return (each._replace(is_wider=True, is_narrower=True) if applies else each for each in found)

    def _differs(self, old: Any, new: Any) -> bool:
        """As plain values, but for the references inside them."""
        if isinstance(old, dict) and isinstance(new, dict):
            if "$ref" in old or "$ref" in new:
                return any(self.of(old, new, ""))
            return old.keys() != new.keys() or any(self._differs(old[key], new[key]) for key in old)
        if isinstance(old, list) and isinstance(new, list):
            return len(old) != len(new) or any(map(self._differs, old, new))
        return bool(old != new) or isinstance(old, bool) != isinstance(new, bool)


def _bound(key: str, old: Any, new: Any, at: str) -> Difference:
    if key in (*_LEAST, *_MOST) and None not in (old, new):
        is_narrower = (new > old) == (key in _LEAST)
        return Difference(not is_narrower, is_narrower, at, f"has {key} {new}, which was {old}")
    if key in (*_LEAST, *_MOST, *_CONSTRAINTS, "enum") and None in (old, new):
        return Difference(new is None, old is None, at, f"{'no longer' if new is None else 'now'} has {key}")
    return Difference(True, True, at, f"has another {key}")

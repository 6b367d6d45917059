"""Bounds on the keywords whose cost in the library grows faster than the value."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from time import thread_time
from typing import Any

from gateway.openapi.normal import Json, with_subschemas
from gateway.values.identity import Identities

MAX_BACKTRACKED_TEXT = 2048
_BACKTRACKS = 10_000
_SECONDS = 0.02
_SECONDS_PER_BYTE = 0.02 / 2**20
"""The processor time that patterns with backtracking may take in one value, and how it grows with the size."""
_QUICK = 2e-6
_BACKTRACKING = "x-backtracking-pattern"
_USUAL_DIGITS = 24
_SPARE_DIGITS = 32 * 1024
_AS_ZERO = bytes.maketrans(b"123456789E-+", b"000000000e00")
_EXPONENT = re.compile(r"[eE][-+]?0*(\d{1,6})")


def has_costly_numbers(text: bytes) -> bool:
    """The library writes a number out in full to compare it, so `1e-300` costs as much as 300 digits."""
    shape = text.translate(_AS_ZERO)
    if b"0e00" not in shape and b"0" * _USUAL_DIGITS not in shape:
        return False
    numbers: list[str] = []
    try:
        json.loads(
            text.decode("utf-8-sig"), parse_int=numbers.append, parse_float=numbers.append, object_pairs_hook=len
        )
    except (ValueError, RecursionError):
        return False  # the decoder says what is wrong with it
    spare = _SPARE_DIGITS + len(text) // 32
    for number in numbers:
        exponent = _EXPONENT.search(number)
        spare -= max(0, len(number) + (int(exponent[1]) if exponent else 0) - _USUAL_DIGITS)
        if spare < 0:
            return True
    return False


class Keywords:
    """`uniqueItems` in linear time, and `pattern` in linear time or else within an allowance."""

    def __init__(self) -> None:
        self.gave_up = ""
        """Why the result does not count. Failing the keyword is not enough, since a `not` may be around it."""
        self._seconds = 0.0
        self._identities = Identities()

    @contextmanager
    def checking(self, size: int) -> Iterator[None]:
        self.gave_up, self._seconds = "", _SECONDS + size * _SECONDS_PER_BYTE
        try:
            yield
        finally:
            self._identities = Identities()

    def rewritten(self, schema: Any) -> Any:
        """Raises ValueError."""
        if not isinstance(schema, dict):
            return schema
        schema = with_subschemas(schema, self.rewritten)
        if "pattern" in schema and not _is_linear(schema["pattern"]):
            schema[_BACKTRACKING] = schema.pop("pattern")
        for pattern in schema.get("patternProperties", ()):
            if not _is_linear(pattern):
                raise ValueError(
                    f"a client could make the pattern {pattern!r} of `patternProperties` take very long; "
                    "write it without lookaround and backreferences, or move it to `propertyNames`"
                )
        return schema

    def options(self) -> Json:
        from jsonschema_rs import RegexOptions

        keywords = {"uniqueItems": partial(_UniqueItems, self), _BACKTRACKING: partial(_Pattern, self)}
        return {"keywords": keywords, "pattern_options": RegexOptions()}

    def _matches(self, validator: Any, text: str) -> bool:
        if len(text) > MAX_BACKTRACKED_TEXT:
            self.gave_up = f"A text is longer than the {MAX_BACKTRACKED_TEXT} characters that its pattern can check."
        if self.gave_up:
            return False
        started = thread_time()
        error = None if validator.is_valid(text) else next(validator.iter_errors(text))
        # A quick match is free, and one pause of the garbage collector does not use up the allowance.
        self._seconds -= min(max(0, thread_time() - started - _QUICK), 0.6 * _SECONDS)
        if self._seconds < 0 or (error is not None and _has_run_out(error)):
            self.gave_up = "The texts take too long to check against their patterns."
        return error is None


class _UniqueItems:
    def __init__(self, keywords: Keywords, parent: Json, is_on: bool, path: object) -> None:
        self.keywords, self.is_on = keywords, is_on

    def validate(self, value: Any) -> None:
        if self.is_on and isinstance(value, list) and len(value) > 1:
            seen = set()
            for key in map(self.keywords._identities.of, value):
                if key in seen:
                    raise ValueError("The value has non-unique elements")
                seen.add(key)


class _Pattern:
    def __init__(self, keywords: Keywords, parent: Json, pattern: str, path: object) -> None:
        from jsonschema_rs import Draft202012Validator, FancyRegexOptions

        self.keywords, self.pattern = keywords, pattern
        bounded = FancyRegexOptions(backtrack_limit=_BACKTRACKS)
        self.validator = Draft202012Validator({"pattern": pattern}, pattern_options=bounded)

    def validate(self, value: Any) -> None:
        if isinstance(value, str) and not self.keywords._matches(self.validator, value):
            raise ValueError(f'The value does not match "{self.pattern}"')


def _has_run_out(error: Any) -> bool:
    from jsonschema_rs import ValidationErrorKind

    return not isinstance(error.kind, ValidationErrorKind.Pattern)


def _is_linear(pattern: str) -> bool:
    from jsonschema_rs import Draft202012Validator, RegexOptions

    try:
        Draft202012Validator({"pattern": pattern}, pattern_options=RegexOptions())
    except ValueError:
        return False
    return True

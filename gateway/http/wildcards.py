"""Patterns with wildcards, matched in time proportional to the text."""

import re
from collections.abc import Sequence


def wildcard_pattern(fixed: Sequence[str], character: str) -> str:
    """A regular expression for the `fixed` texts, with one or more of `character` between each two.

    Each text but the last is taken where it first fits, and is never tried further on. That loses no match, and plain
    backtracking would take the text's length to the power of the number of wildcards.
    """
    first, *rest = map(re.escape, fixed)
    if not rest:
        return first
    return first + "".join(f"(?>{character}+?{text})" for text in rest[:-1]) + f"{character}+{rest[-1]}"

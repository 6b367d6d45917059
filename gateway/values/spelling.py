"""Suggests the name that a misspelt one was meant to be."""

import difflib
from collections.abc import Iterable


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name that this one is probably a slip for."""
    known = {each.lower(): each for each in known}
    swapped = [each for each in known if sorted(each) == sorted(name.lower())]
    close = swapped or difflib.get_close_matches(name.lower(), known, 1, 0.7)
    return known[close[0]] if close else None


def suggestion(name: str, known: Iterable[str]) -> str:
    known = list(known)
    meant = nearest(name, known)
    return f"; did you mean {meant!r}?" if meant else f"; known here: {', '.join(known) or 'none'}"

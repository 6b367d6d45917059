"""Keeps what may be a secret that is written into the file out of a report. Its length says nothing."""

import re
from collections.abc import Iterable

from gateway.templates.needs import Read
from gateway.templates.tokens import Token, tokens

_PARAMETER = re.compile(r"((?:[?&][\w.\[\]%-]+|[\[,][\w-]*(?:auth|key|token|secret|pass|sig)[\w-]*)=)([^\s&{\],…]+)")
_PLAIN_VALUE = re.compile(r"\d{1,3}|true|false|\$")
_SEGMENT = re.compile(r"(?<!/)/([\w.:~+=%-]*\w)")
_NAME = re.compile(
    r"v\d+((alpha|beta)\d*)?|\d{4}-\d\d(-\d\d)?|\d{1,4}|oauth2|[a-z]{1,2}\d[a-z]?|\d[a-z]{1,2}|\D{0,19}|[^\dA-Z]*"
)
"""A version, a date, a small number, `s3`, `2fa` or words."""


def without_keys(text: str) -> str:
    """Without the values of parameters, and the segments of paths that do not read as names."""

    def segment(found: re.Match[str]) -> str:
        is_name = _NAME.fullmatch(found[1]) or all(map(_NAME.fullmatch, re.split(r"[._:-]", found[1])))
        return found[0] if is_name else "/…"

    text = _PARAMETER.sub(lambda found: found[0] if _PLAIN_VALUE.fullmatch(found[2]) else found[1] + "…", text)
    return _SEGMENT.sub(segment, text)


def without_literals(source: str, reads: Iterable[Read]) -> str:
    """An expression. One that reads only claims has no use for a secret, so it keeps its short literals."""
    is_of_claims = {read[:1] for read in reads} == {("claims",)}
    found = tokens(source)
    is_compared = any(each.kind in ("==", "!=", "[") or each.value == "contains" for each in found)
    for each in reversed(found):
        if _may_be_secret(each, is_compared) and not (is_of_claims and len(str(each.value)) < 12):
            source = f"{source[: each.start]}'…'{source[each.end :]}"
    return source


def _may_be_secret(token: Token, is_compared: bool) -> bool:
    if token.kind not in ("literal", "number") or isinstance(token.value, bool | None):
        return False
    if isinstance(token.value, str | list | dict):
        return len(str(token.value)) > 3
    return is_compared and len(str(token.value)) > 3

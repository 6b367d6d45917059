"""What an edit to `auth` means, for `gateway diff`."""

from collections.abc import Iterator
from functools import lru_cache

from gateway.core.changes import Change, Edit, Kind, first_listed, listed
from gateway.features.auth.api_keys import ApiKeys
from gateway.http.caller import Claims


def auth_changes(edit: Edit) -> Iterator[Change]:
    match edit.keys:
        case ("auth",) if edit.new is None:
            yield Change("security", "guard_removed", "no longer has auth, so anyone may call it")
        case ("auth",):
            whom = "whose token or key is bad" if edit.new["optional"] else "with no token or key"
            whom = "with no login" if edit.new["login"] and not edit.new["optional"] else whom
            yield Change("breaking", "guard_added", f"now has auth, so callers {whom} get 401")
        case ("auth", "optional"):
            yield from edit.guard(edit.new, edit.old, "callers with no token")
        case ("auth", "login"):
            yield from edit.guard(edit.new, edit.old, "browsers with a login")
        case ("auth", "roles"):
            yield from edit.guard(edit.removed, edit.added)
        case ("auth", "api_keys") | ("auth", "issuers", _) | ("auth", "query" | "cookie"):
            yield from edit.guard(edit.new is not None, edit.old is not None)
        case ("auth", "api_keys", "file"):
            yield from _of_keys(edit.old.meaning, edit.new.meaning)
        case ("auth", "api_keys", "header"):
            yield from edit.guard(False, True)
        case ("auth", "issuers", _, key, *_) | ("auth", key, *_):
            yield from _of_issuer(key, edit)


def _of_issuer(key: str, edit: Edit) -> Iterator[Change]:
    if key in ("issuer", "claims"):  # with none, any value passes
        is_any, was_any = (each in (None, {"any"} if key == "issuer" else None) for each in (edit.new, edit.old))
        yield from edit.guard(not was_any and (is_any or edit.added), not is_any and (was_any or edit.removed))
    elif key == "audience":  # with none, only a token that names none passes
        yield from edit.guard(edit.added or edit.new is None, edit.removed or edit.old is None)
    elif key == "algorithms":
        yield from edit.guard(edit.added, edit.removed, "tokens")
    elif key in ("leeway", "allow_http"):
        yield from edit.guard(edit.new > edit.old, key == "leeway" and edit.new < edit.old, "tokens")
    elif key in ("secret", "public_key", "jwks_url", "ca"):
        yield edit.change("security", "guard_changed", "it trusts the tokens that other keys signed")


@lru_cache(maxsize=64)  # many routes name one file
def _of_keys(old: ApiKeys, new: ApiKeys) -> list[Change]:
    """One change of each kind, since each route that names the file repeats them."""
    found: dict[tuple[Kind, str, str], list[str]] = {}
    for hashed in dict.fromkeys([*old, *new]):
        before, after = old.get(hashed), new.get(hashed)
        if before != after:
            found.setdefault(_of_key(before, after), []).append(str((after or before or {})["sub"]))
    return [Change(kind, code, f"{detail} {first_listed(whose)}") for (kind, code, detail), whose in found.items()]


def _of_key(before: Claims | None, after: Claims | None) -> tuple[Kind, str, str]:
    if before is None:
        return "security", "guard_loosened", "now accepts a new API key, of"
    if after is None:
        return "breaking", "guard_tightened", "no longer accepts an API key of"
    names = [name for name in {**before, **after} if before.get(name, ...) != after.get(name, ...)]
    if all(_is_fewer(before.get(name), after.get(name)) for name in names):
        return "breaking", "guard_tightened", f"now grants fewer {listed(names)} to the key of"
    return "security", "guard_loosened", f"now grants other {listed(names)} to the key of"


def _is_fewer(old: object, new: object) -> bool:
    return isinstance(old, list) and isinstance(new, list) and all(each in old for each in new)


def withhold_changes(edit: Edit) -> Iterator[Change]:
    if edit.keys[0] in ("withheld", "withheld_tokens"):
        if edit.removed:
            detail = f"now lets a client's own {listed(edit.removed)} through to its upstreams"
            yield Change("security", "guard_loosened", detail)
        if edit.added:
            yield Change("info", "setting_changed", f"now keeps a client's own {listed(edit.added)} from its upstreams")

"""What an edit to `login` means, for `gateway diff`."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit


def login_changes(edit: Edit) -> Iterator[Change]:
    match edit.keys:
        case ("login",) if edit.new is None:
            yield Change("breaking", "route_removed", "no longer has login, so its routes are gone")
        case ("login",):
            issuer, prefix = edit.new["issuer"], edit.new["prefix"]
            yield Change("security", "guard_changed", f"now logs users in at {issuer}, with routes under {prefix}")
        case ("login", "issuer" | "client_id"):
            yield edit.change("security", "guard_changed", "other users may get in, and every login ends")
        case ("login", "ca"):
            yield edit.change("security", "guard_changed", "it trusts other servers to be the provider")
        case ("login", "url"):
            yield edit.change("security", "guard_changed", "the provider sends users and their codes elsewhere")
        case ("login", "params", *_):
            yield edit.change("security", "guard_changed", "the provider may give other tokens, or ask users for less")
        case ("login", "scope"):
            if edit.added:
                yield edit.change("security", "credential_sent", "upstreams get tokens that may do more")
            if edit.removed:
                yield edit.change("breaking", "guard_tightened", "logins may lack claims, rights or a refresh token")
        case ("login", "idle" | "max_age" | "leeway"):
            yield from edit.guard(edit.new > edit.old, edit.new < edit.old, "logins")
        case ("login", "end_session") if edit.new:
            yield edit.change("breaking", "value_changed", "logout sends users to the provider")
        case ("login", "end_session"):
            yield edit.change("security", "guard_loosened", "the provider's session outlasts a logout")
        case ("login", "prefix"):
            yield edit.change("breaking", "route_removed", "login's routes move, and with them the redirect URI")

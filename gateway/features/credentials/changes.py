"""What an edit to the gateway's own credentials means, for `gateway diff`."""

from collections.abc import Iterator

from gateway.core.changes import Change, Edit


def credentials_changes(edit: Edit) -> Iterator[Change]:
    if edit.keys[0] not in ("headers", "oauth2") or edit.keys[-1] == "client_auth":
        return
    if edit.keys == ("oauth2", "timeout"):  # the routes' worst cases show what it changes
        return
    if edit.new is None and len(edit.keys) <= 1 + (edit.keys[0] == "headers"):
        yield edit.change("resilience", "credential_dropped", "it may refuse the gateway's calls")
    elif edit.keys[-1] == "token_url":
        yield Change("security", "credential_sent", "has another oauth2.token_url, which now gets the client's secret")
    else:
        yield edit.change("security", "credential_changed", "the gateway may call it with other rights")

"""What an edit to an upstream's endpoints means, for `gateway diff`."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from gateway.core.changes import Change, Edit, listed


def pool_changes(edit: Edit) -> Iterator[Change]:
    match edit.keys:
        case ("urls",):
            yield from _of_urls(edit)
        case ("tls", "verify") if edit.new is not True:
            yield edit.change("security", "tls_loosened", "any impostor can take its calls")
        case ("tls", "ca" | "server_name") | ("discovery",) | ("discovery", "type" | "service"):
            yield edit.change("security", "address_changed", "other servers may get its calls, and their credentials")
        case ("tls", "cert" | "key") if edit.new is None:
            yield edit.change("resilience", "credential_dropped")
        case ("tls", "cert"):
            yield edit.change("security", "credential_sent")
        case ("eject" | "health" | "timeout" | "idle_timeout",) if edit.new is None:
            yield edit.change("resilience", "protection_removed")


def _of_urls(edit: Edit) -> Iterator[Change]:
    old, new = ({entry["url"].value for entry in each or ()} for each in (edit.old, edit.new))
    if added := new - old:
        # A URL's user and path may be secrets.
        origins = {f"{url.scheme}://{url.netloc.rpartition('@')[2]}" for url in map(urlsplit, added)}
        detail = f"has a new address, so its calls and their credentials now go to {listed(origins)}"
        yield Change("security", "address_changed", detail)
    elif len(new) == 1 < len(old):
        yield Change("resilience", "protection_removed", "now has only one endpoint")

"""Loads a configuration where its secrets are not, as in CI. What is unset gets a made-up value that fits its key."""

import re
from collections.abc import Callable, Sequence
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from gateway.config.document import Document, Keys, Problem, Substituted
from gateway.config.loading import ConfigError, read, validate
from gateway.model.root import Config
from gateway.values.variables import Use

_UNSET = re.compile(r"the variable \w+ is not set|.*: cannot be read: ")
ONLY_FOR_SERVING = ("listen", "tls", "admin", "redis", "cache_redis", "store", "store_key", "tracing")
_FILES = Path(__file__).with_name("stand_in_files")
"""Public keys whose private halves were never saved, and a file of no API keys."""


class Loaded(NamedTuple):
    config: Config
    stand_ins: dict[str, str]
    """The value that was made up for each variable."""


def load_without_secrets(path: Path) -> Loaded:
    """For a gateway that opens no port, connection or store. Raises ConfigError."""
    return validate_without_secrets(read(path), path)


def validate_without_secrets(document: Document, path: Path) -> Loaded:
    """It changes the document."""
    if not (isinstance(document.data, dict) and document.is_whole):
        return Loaded(validate(document, path, path.parent), {})
    _drop_what_only_serving_needs(document)
    gaps = Gaps(document)
    if gaps.unset:
        document.shared = None  # it has the same gaps, and what is used of it is validated where it is used
    document.problems = [problem for problem in document.problems if not _UNSET.match(problem.message)]
    choices = {name: _candidates(name, [use for _, use in places]) for name, places in gaps.places.items()}
    while True:
        gaps.fill(lambda name: choices[name][0])
        try:
            return Loaded(validate(document, path, path.parent), {name: left[0] for name, left in choices.items()})
        except ConfigError as error:
            if not (unfit := gaps.behind(error.problems)):
                raise
            for name in unfit:
                choices[name].pop(0)
                if not choices[name]:
                    unset = [gaps.unset[keys] for keys, _ in gaps.places[name]]
                    raise ConfigError(path, unset + error.problems) from None


def _drop_what_only_serving_needs(document: Document) -> None:
    data = document.data
    for key in ONLY_FOR_SERVING:
        data.pop(key, None)
    for upstream in data["upstreams"].values() if isinstance(data.get("upstreams"), dict) else ():
        if isinstance(upstream, dict):
            upstream.pop("tls", None)
    document.substituted = {
        keys: each
        for keys, each in document.substituted.items()
        if keys[0] not in ONLY_FOR_SERVING and (keys[0], *keys[2:3]) != ("upstreams", "tls")
    }


class Gaps:
    """The places in a document at which a variable had no value."""

    def __init__(self, document: Document) -> None:
        self._document = document
        reported = {(each.file, each.keys): each for each in document.problems if _UNSET.match(each.message)}
        written = {keys: document.problem(keys, "") for keys in document.substituted}
        self.unset = {
            keys: reported[at.file, at.keys] for keys, at in written.items() if (at.file, at.keys) in reported
        }
        self._texts = {keys: document.substituted[keys] for keys in self.unset}
        self.places: dict[str, list[tuple[Keys, Use]]] = {}
        for keys, text in self._texts.items():
            for use in filter(_is_empty, text.uses):
                self.places.setdefault(use.name, []).append((keys, use))

    def fill(self, value_of: Callable[[str], str]) -> None:
        for keys, (_, fixed, given) in self._texts.items():
            uses = tuple(use._replace(value=value_of(use.name)) if _is_empty(use) else use for use in given)
            first, *rest = fixed.split("\0")
            text = first + "".join(use.value + after for use, after in zip(uses, rest, strict=True))
            holder = self._document.data
            for key in keys[:-1]:
                holder = holder[key]
            holder[keys[-1]], self._document.substituted[keys] = text, Substituted(text, fixed, uses)

    def behind(self, problems: Sequence[Problem]) -> list[str]:
        """The variables whose values these problems are about. A key file's is reported for its whole section."""
        found = {(problem.file, problem.keys) for problem in problems}

        def is_at(keys: Keys) -> bool:
            at = self._document.problem(keys, "")
            ends = (None, -1) if keys[-1] == "public_key" or isinstance(keys[-1], int) else (None,)
            return any((at.file, at.keys[:end]) in found for end in ends)

        return [name for name, places in self.places.items() if any(is_at(keys) for keys, _ in places)]


def _is_empty(use: Use) -> bool:
    return not use.value and use.default is None


def _candidates(name: str, uses: Sequence[Use]) -> list[str]:
    """The likeliest first, since each try validates the whole file."""
    word = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40]
    text, host = f"stand-in-{word}-{sha256(name.encode()).hexdigest()[:24]}", f"{word}.invalid"
    for use in uses:
        if use.field == "public_key":
            return [str(_FILES / f"{kind}.pub") for kind in ("rsa", "p256", "ed25519", "p384", "p521")]
        if use.field in ("urls", "url", "token_url", "jwks_url", "issuer", "origins"):
            is_port = use.before.endswith(":") and "@" not in use.after
            return ["443"] if is_port else [host, "/stand-in"] if use.before else [f"https://{host}"]
    return [text, "1s", "100", "1", "false", "1MiB", "/stand-in", "192.0.2.1", str(_FILES / "keys.yaml")]

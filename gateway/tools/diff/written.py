"""What loading without secrets loses: the names of the variables, and the keys that only serving needs."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gateway.config.document import Document, Keys
from gateway.config.stand_ins import ONLY_FOR_SERVING
from gateway.core.changes import Opaque
from gateway.model.root import Config
from gateway.tools.diff.settings import Settings

VARIABLES = "${}"
"""The key under which a place's variables are compared. Their values here need not be those in production."""


class Written:
    def __init__(self, document: Document, folder: Path, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self._variables: dict[Keys, set[tuple[str, str, str]]] = defaultdict(set)
        for keys, text in document.substituted.items():
            place = keys[:2] if keys[0] in ("routes", "upstreams") else ()
            self._variables[place] |= {
                (str(keys[len(place)]), use.field, use.name) for use in text.uses if keys != place
            }
        data = document.data if isinstance(document.data, dict) else {}
        self.serving = {key: self._top(key, data) for key in ONLY_FOR_SERVING}
        upstreams = data["upstreams"] if isinstance(data.get("upstreams"), dict) else {}
        self._tls = {
            name: self._client_tls(each["tls"])
            for name, each in upstreams.items()
            if isinstance(each, dict) and "tls" in each
        }

    def variables(self, *place: str | int) -> frozenset[tuple[str, str, str]] | None:
        """For each use, the place's key that it is under, its own key, and the variable."""
        return frozenset(self._variables.get(place, ())) or None

    def of_upstream(self, name: str) -> dict[str, Any]:
        return {VARIABLES: self.variables("upstreams", name)} | ({"tls": self._tls[name]} if name in self._tls else {})

    def _validated(self, keys: dict[str, Any]) -> Config:
        return Config.model_validate({"version": 1, **keys}, context={"folder": self._folder})

    def _top(self, key: str, data: dict[str, Any]) -> Any:
        try:
            return self._settings.of(self._validated({key: data[key]} if key in data else {}), {}).get(key)
        except ValidationError:
            return _as_written(data[key])

    def _client_tls(self, tls: Any) -> Any:
        try:
            config = self._validated({"upstreams": {"any": {"urls": "https://any.invalid", "tls": tls}}})
        except ValidationError:
            return _as_written({"verify": True} | tls if isinstance(tls, dict) else tls)
        return self._settings.of(config.upstreams["any"].tls, {})


def _as_written(value: Any) -> Any:
    """For a section whose secret or file is not here."""
    if isinstance(value, dict):
        return {key: _as_written(each) for key, each in value.items()}
    return value if isinstance(value, bool) else Opaque(value)

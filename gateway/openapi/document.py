"""An upstream's OpenAPI or Swagger document, and finding the operation that a call belongs to."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gateway.http.wildcards import wildcard_pattern
from gateway.openapi.files import Located, SchemaFile, read_file
from gateway.openapi.swagger import from_swagger

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
ANY = "\0"
"""In a path to look up, this stands for a template's value."""
PARAMETER = r"\{[^}]*\}"


@dataclass(frozen=True, eq=False)
class Operation:
    """Its methods may raise BrokenReference."""

    method: str
    path: str
    item: Located
    spec: Located

    def parameters(self) -> list[Located]:
        """Those of the path too, unless the operation has its own of that name."""
        listed = (
            each.resolved() for owner in (self.item, self.spec) for each in owner.child("parameters").members().values()
        )
        return list({(str(each.child("in").value), str(each.child("name").value)): each for each in listed}.values())

    def request_body(self) -> Located:
        return self.spec.child("requestBody").resolved()

    def responses(self) -> dict[str, Located]:
        """By status, which may be `2XX` or `DEFAULT`."""
        listed = self.spec.child("responses").members()
        return {
            status.upper(): response.resolved() for status, response in listed.items() if not status.startswith("x-")
        }

    def successes(self) -> dict[str, Located]:
        """A `default` stands for them if none is listed."""
        responses = self.responses()
        listed = {status: response for status, response in responses.items() if status.startswith("2")}
        return listed or {status: response for status, response in responses.items() if status == "DEFAULT"}


def json_content(message: Located) -> Located | None:
    """The JSON media type of a request body or a response: its `schema` and its examples."""
    content = message.child("content").members()
    return next(
        (content[kind] for word in ("application/json", "json", "*/*") for kind in content if word in kind), None
    )


@dataclass(frozen=True)
class ApiDocument:
    written: SchemaFile

    @cached_property
    def file(self) -> SchemaFile:
        """As OpenAPI 3. Each load converts it anew, since another file that it refers to may have changed."""
        return from_swagger(self.written) if "swagger" in self.written.root else self.written

    @cached_property
    def paths(self) -> dict[str, dict[str, Operation]]:
        """Each path's operations, by method in upper case."""
        items = Located(self.file.root, self.file).child("paths").members()
        return {path: dict(_operations(path, item.resolved())) for path, item in items.items() if path.startswith("/")}

    @cached_property
    def base_paths(self) -> list[str]:
        """The paths of its `servers`, which its own paths are below."""
        bases = []
        for server in Located(self.file.root, self.file).child("servers").members().values():
            url = str(server.child("url").value)
            for name, variable in server.child("variables").members().items():
                url = url.replace(f"{{{name}}}", str(variable.child("default").value))
            bases.append(urlsplit(url).path.rstrip("/"))
        return bases

    def find(self, base: str, path: str) -> list[str]:
        """The documented paths that a call to `path`, on a URL with this base path, may reach. The best is first."""
        full = base + path
        below = [full[len(each) :] for each in self.base_paths if full.startswith(each + "/")]
        for candidate in dict.fromkeys([*below, full, path]):
            segments = list(map(unquote, candidate.split("/")))
            fits = [(fit, known) for known in self._by_length.get(len(segments), ()) if (fit := _fit(known, segments))]
            if fits:
                return [known for _, known in sorted(fits, key=lambda pair: pair[0], reverse=True)]
        return []

    @cached_property
    def _by_length(self) -> dict[int, list[str]]:
        paths: dict[int, list[str]] = {}
        for path in self.paths:
            paths.setdefault(path.count("/") + 1, []).append(path)
        return paths


def is_certain(documented: str, path: str) -> bool:
    """False if the path reaches the documented one only when a template happens to give some of its fixed text."""
    pairs = zip(reversed(documented.split("/")), reversed(path.split("/")), strict=False)
    return all(ANY not in segment or _pattern(known, PARAMETER).fullmatch(unquote(segment)) for known, segment in pairs)


def _operations(path: str, item: Located) -> Iterator[tuple[str, Operation]]:
    for method, spec in item.members().items():
        if method in METHODS:
            yield method.upper(), Operation(method.upper(), path, item, spec)


def _fit(documented: str, segments: list[str]) -> tuple[int, ...] | None:
    """How well each segment fits, or None if one does not. The more fixed text it matches, the better."""
    scores = []
    for known, segment in zip(documented.split("/"), segments, strict=True):
        if known == segment:
            scores.append(len(known))
        elif "{" in known and _pattern(known, PARAMETER).fullmatch(segment):
            scores.append(len(re.sub(PARAMETER, "", known)))
        elif ANY in segment and _pattern(segment, ANY).fullmatch(known):
            scores.append(-1)
        else:
            return None
    return tuple(scores)


@lru_cache(maxsize=4096)
def _pattern(segment: str, placeholder: str) -> re.Pattern[str]:
    return re.compile(wildcard_pattern(re.split(placeholder, segment), "."), re.DOTALL)


def read_document(path: Path) -> ApiDocument:
    """Equal for as long as the file is unchanged. Raises ValueError."""
    file = read_file(path)
    root = file.root if isinstance(file.root, dict) else {}
    if str(root.get("swagger")) != "2.0" and not str(root.get("openapi")).startswith(("3.0", "3.1")):
        raise ValueError(f"{file.path} is not an OpenAPI 3.0, OpenAPI 3.1 or Swagger 2.0 document")
    document = ApiDocument(file)
    if not document.paths:
        raise ValueError(f"{file.path} has no paths")
    return document

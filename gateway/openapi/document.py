"""An upstream's OpenAPI or Swagger document, and finding the operation that a call belongs to."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from weakref import WeakKeyDictionary

from gateway.http.wildcards import wildcard_pattern
from gateway.openapi.files import SchemaFile, read_file
from gateway.openapi.normal import UNREAD, Json, Located, NotUnderstood
from gateway.openapi.operations import Operations
from gateway.openapi.reading import Reader
from gateway.openapi.references import Source

ANY = "\0"
"""In a path to look up, this stands for a template's value."""
PARAMETER = r"\{[^}]*\}"


@dataclass(frozen=True, eq=False)
class Operation:
    """Its methods raise NotUnderstood for a part that could not be read."""

    method: str
    path: str
    spec: Located
    schemes: Json
    """The security schemes of its document."""

    def parameters(self) -> list[Located]:
        """Those of the path too, unless the operation has its own of that name."""
        return list(map(_understood, self.spec.child("parameters").members().values()))

    def request_body(self) -> Located:
        return _understood(self.spec.child("requestBody"))

    def responses(self) -> dict[str, Located]:
        """By status, which may be `2XX` or `DEFAULT`."""
        return {status.upper(): _understood(each) for status, each in self.spec.child("responses").members().items()}

    def successes(self) -> dict[str, Located]:
        """A `default` stands for them if none is listed."""
        responses = self.responses()
        listed = {status: response for status, response in responses.items() if status.startswith("2")}
        return listed or {status: response for status, response in responses.items() if status == "DEFAULT"}


def _understood(part: Located) -> Located:
    if problem := part.child(UNREAD).value:
        raise NotUnderstood(problem)
    return part


def json_content(message: Located) -> Located | None:
    """The JSON media type of a request body or a response: its `schema` and its examples."""
    content = message.child("content").members()
    return next(
        (content[kind] for word in ("application/json", "json", "*/*") for kind in content if word in kind), None
    )


class ApiDocument:
    def __init__(self, file: SchemaFile) -> None:
        """Raises ValueError."""
        reader = Reader()
        root = reader.references.of_value(file.root, file.path, file.path.name)
        operations = Operations(root, reader)
        schemes, shared = operations.schemes(), {"security": root.child("security").value}
        self.path = file.path
        self.definitions = reader.definitions
        self.paths = {
            path: {
                method.upper(): Operation(method.upper(), path, Located(shared | spec, self.definitions), schemes)
                for method, spec in item.items()
            }
            for path, item in operations.paths().items()
        }
        """Each path's operations, by method in upper case."""
        reader.finish()
        self.base_paths = _base_paths(root)
        """The paths of its `servers`, which its own paths are below."""
        self.problems = reader.problems
        """What was not understood, with its place, and the code of its finding."""
        self.root, self.others = file.root, reader.references.files
        """As they are written: the document, and each file that it refers to."""

    def find(self, base: str, path: str) -> list[str]:
        """The documented paths that a call to `path`, on a URL with this base path, may reach. The best is first."""
        full = base + path
        below = [full[len(each) :] for each in self.base_paths if full.startswith(each + "/")]
        for candidate in dict.fromkeys([*below, full, path]):
            segments = list(map(unquote, candidate.split("/")))
            fits = [(fit, known) for known in self._candidates(segments) if (fit := _fit(known, segments))]
            if fits:
                return [known for _, known in sorted(fits, key=lambda pair: pair[0], reverse=True)]
        return []

    def _candidates(self, segments: list[str]) -> list[str]:
        """The paths that its rarest segment may fit, in the document's order."""
        index, size = self._index, len(segments)
        fixed = [(at, segment) for at, segment in enumerate(segments) if ANY not in segment] or [(0, "")]
        options = [(index.get((size, at, segment), []), index.get((size, at, None), [])) for at, segment in fixed]
        same, open_ = min(options, key=lambda pair: len(pair[0]) + len(pair[1]))
        return [path for _, path in sorted(same + open_)]

    @cached_property
    def _index(self) -> dict[tuple[int, int, str | None], list[tuple[int, str]]]:
        """By length, position and segment, which is None if it has a parameter."""
        index: dict[tuple[int, int, str | None], list[tuple[int, str]]] = {}
        for number, path in enumerate(self.paths):
            for at, segment in enumerate(segments := path.split("/")):
                index.setdefault((len(segments), at, None if "{" in segment else segment), []).append((number, path))
        return index


def is_certain(documented: str, path: str) -> bool:
    """False if the path reaches the documented one only when a template happens to give some of its fixed text."""
    pairs = zip(reversed(documented.split("/")), reversed(path.split("/")), strict=False)
    return all(ANY not in segment or _pattern(known, PARAMETER).fullmatch(unquote(segment)) for known, segment in pairs)


def _base_paths(root: Source) -> list[str]:
    if "swagger" in root.value:
        return [str(root.child("basePath").value or "").rstrip("/")]
    bases = []
    for server in root.child("servers").members().values():
        url = str(server.child("url").value)
        for name, variable in server.child("variables").members().items():
            url = url.replace(f"{{{name}}}", str(variable.child("default").value))
        bases.append(urlsplit(url).path.rstrip("/"))
    return bases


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


_documents: WeakKeyDictionary[SchemaFile, ApiDocument] = WeakKeyDictionary()


def _has_changed(path: Path, content: Any) -> bool:
    try:
        now = read_file(path).root
    except ValueError:
        return content is not None
    return now is not content and now != content


def read_document(path: Path) -> ApiDocument:
    """The same object for as long as its files are unchanged. Raises ValueError."""
    file = read_file(path)
    root = file.root if isinstance(file.root, dict) else {}
    if str(root.get("swagger")) != "2.0" and not str(root.get("openapi")).startswith(("3.0", "3.1")):
        raise ValueError(f"{file.path} is not an OpenAPI 3.0, OpenAPI 3.1 or Swagger 2.0 document")
    document = _documents.get(file)
    if document is None or any(_has_changed(*each) for each in document.others.items()):
        document = _documents[file] = ApiDocument(file)
    if not document.paths:
        raise ValueError(f"{file.path} has no paths" + "".join(f": {each}" for each in list(document.problems)[:1]))
    return document

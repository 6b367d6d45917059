"""What an upstream returns for a step's call, and whether its document has that call."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from gateway.features.writes.config import UndoConfig
from gateway.model.root import Config
from gateway.model.step import StepConfig
from gateway.model.upstream import UpstreamConfig
from gateway.openapi.document import ANY, PARAMETER, Operation, is_certain, json_content
from gateway.openapi.files import read_file
from gateway.openapi.normal import NotUnderstood
from gateway.templates.inference import Report
from gateway.templates.template import split
from gateway.templates.types import NULL, UNKNOWN, Type, union
from gateway.tools.types.schemas import SchemaTypes, type_of_samples


def _target(step: StepConfig | UndoConfig) -> tuple[str, str]:
    """Its path and the query written in that, with ANY for each template."""
    path, _, query = "".join(part if isinstance(part, str) else ANY for part in split(step.path or "/")).partition("?")
    return path, query


class UpstreamTypes:
    def __init__(self, config: Config, schemas: SchemaTypes) -> None:
        self._config = config
        self._schemas = schemas
        self.requests = SchemaTypes("request")

    def operations(
        self, name: str, call: StepConfig | UndoConfig, report: Report
    ) -> Iterator[tuple[UpstreamConfig, Operation]]:
        """The documented operation that the call reaches on each side of the upstream."""
        for side in self._config.side_configs(name):
            if operation := _operation(name, side, call, report):
                yield side, operation

    def response(self, name: str, step: StepConfig, report: Report) -> tuple[Type, Operation | None]:
        """The body of a 2xx. The step's own `schema` goes first, then the document, then the samples."""
        upstream = self._config.side_configs(name)[0]
        try:
            operation = _operation(name, upstream, step, report)
            if step.method == "HEAD":
                return NULL, operation
            if step.response_schema is not None:
                return self._schemas.of(step.response_schema.located), operation
            if operation is not None and step.format == "json":
                return self._documented(operation), operation
        except NotUnderstood:  # the document's own findings have it
            return UNKNOWN, None
        return self._sampled(name, upstream.samples, step) if upstream.samples else UNKNOWN, operation

    def _documented(self, operation: Operation) -> Type:
        types = []
        for status, response in operation.successes().items():
            content = json_content(response)
            types.append(NULL if status == "204" else self._schemas.of(content.child("schema")) if content else UNKNOWN)
        return union(*types) if types else UNKNOWN

    def _sampled(self, name: str, file: Path, step: StepConfig) -> Type:
        path = re.compile("[^/]+".join(map(re.escape, _target(step)[0].split(ANY))))
        return type_of_samples(
            [
                each["body"]
                for each in read_file(file).root["recordings"]
                if (each["upstream"], each.get("method", "GET")) == (name, step.method)
                and path.fullmatch(each["path"])
                and each.get("status", 200) < 300
                and "body" in each
            ]
        )


def _operation(name: str, upstream: UpstreamConfig, step: StepConfig | UndoConfig, report: Report) -> Operation | None:
    if upstream.openapi is None:
        return None
    path, paths = _target(step)[0], upstream.openapi.paths
    found, shown = upstream.openapi.find(upstream.base_path, path), path.replace(ANY, "{}")
    if not found:
        as_deep = [each for each in paths if each.rstrip("/").count("/") == path.rstrip("/").count("/")]
        alike = {re.sub(PARAMETER, "{}", each): each for each in as_deep or paths}
        hint = "".join(f"; did you mean {alike[near]!r}?" for near in get_close_matches(shown, alike, 1, 0.4))
        report("undocumented_path", "path", f"{name} has no path {shown}{hint}", "correct `path`")
        return None
    if not (found := [each for each in found if is_certain(each, path)]):
        return None
    if operation := next((paths[each][step.method] for each in found if step.method in paths[each]), None):
        return operation
    if step.method != "HEAD":
        message = f"{name} has no {step.method} {found[0]}; it has {', '.join(paths[found[0]]) or 'no method'}"
        report("undocumented_method", "method", message, "correct `method`")
    return None

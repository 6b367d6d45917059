"""The schema of a composition's step."""

import json
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, WithJsonSchema, model_validator

from gateway.core.documents import Schema
from gateway.core.python import Function
from gateway.core.types import (
    Count,
    Duration,
    HeaderName,
    HeaderValue,
    JsonTemplate,
    Many,
    Merged,
    Method,
    Off,
    PathTemplate,
    Section,
    Selector,
    Switch,
    UpstreamName,
    WholeTemplate,
    checked,
    default,
    extensible,
    one_or_many,
)
from gateway.features.cache.config import StepCacheConfig
from gateway.features.each.config import BatchConfig
from gateway.features.pages.config import PagesConfig
from gateway.features.python.config import PythonConfig
from gateway.features.require.config import RequirementConfig
from gateway.features.writes.config import UndoConfig
from gateway.http.messages import SAFE
from gateway.templates.bodies import BodyTemplate, form_body, json_body, text_body
from gateway.templates.expression import Expression, expression
from gateway.templates.multipart import multipart_body
from gateway.templates.needs import Read
from gateway.templates.scope import reads_name
from gateway.templates.selectors import scope_reads
from gateway.templates.template import HeaderTemplates, Template, expressions_in, split
from gateway.templates.url import UrlTemplate, path_template


def _template_or_python(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, dict) and list(value) == ["python"]:
        return PythonConfig.model_validate(value, context=info.context)
    Template(value)
    return value


def _key_or_boolean(value: object) -> str | bool:
    if not isinstance(value, str | bool) or value in ("", "no", "yes", "off", "on"):
        raise ValueError("expected a key, true or false")
    return value


def _picked(value: object) -> object:
    names = one_or_many(value)
    if not isinstance(names, list):
        return value
    if dotted := next((name for name in map(str, names) if "." in name), None):
        raise ValueError(f"a nested field needs a name, so write a mapping: {{{dotted.rpartition('.')[2]}: {dotted}}}")
    return {str(name): json.dumps(str(name)) for name in names}


def _query(value: Any) -> None:
    if not isinstance(value, dict | str):
        raise ValueError("expected parameters by name, or one template that gives them")
    if value != {}:
        UrlTemplate("/", value)


def _form(value: Any) -> None:
    if value is not None:
        _query(value)


def _statuses(value: object) -> object:
    listed = one_or_many(value)
    return list(range(400, 500)) if isinstance(listed, list) and {"4xx", "4XX"} & set(map(str, listed)) else listed


Tolerated = Annotated[
    tuple[Annotated[int, Field(ge=400, le=499)], ...],
    BeforeValidator(_statuses, json_schema_input_type=Many[Annotated[int, Field(ge=400, le=499)] | Literal["4xx"]]),
]
Built = Annotated[Any, PlainValidator(_template_or_python), WithJsonSchema({})]
KeyOrBoolean = Annotated[str | bool, PlainValidator(_key_or_boolean, json_schema_input_type=str | bool)]
Pick = Annotated[dict[str, Selector], BeforeValidator(_picked, json_schema_input_type=str | list[str] | dict[str, str])]


SENT_KEYS = ("path", "query", "headers", "body", "form", "multipart", "content")
SELECTOR_KEYS = ("pick", "batch.match", "batch.records")
_CALL_KEYS = (
    *SENT_KEYS,
    "upstream",
    "method",
    "safe",
    "format",
    "fail_when",
    "pages",
    "cache",
    "tolerate",
    "stale",
    "secondary",
    "each",
)
_EACH_KEYS = ("batch", "join", "concurrency", "max_items")


class StepConfig(Section):
    """One call, or one per item of a list. It starts when the steps that it names have ended."""

    model_config = extensible()

    use: Merged[str | None] = None
    """A step under the top-level `steps`, which gives the keys that are not written here."""
    upstream: UpstreamName | None = None
    """The upstream to call."""
    path: PathTemplate | None = None
    """The path to call, with templates."""
    python: Function | None = None
    """A function to call in place of an upstream."""
    method: Method = "GET"
    """The method."""
    safe: bool = False
    """This POST only reads, so it may be retried, shared and recorded. `cache`, `stale` and `pages` imply it."""
    query: Annotated[Any, checked(_query), WithJsonSchema({"type": ["object", "string"]})] = default({})
    """Parameters by name. A list repeats its parameter, and an object is sent as `name[field]`."""
    headers: dict[HeaderName, HeaderValue | None] = default({})
    """Headers to send. One whose value is null or missing is left out, even if it would be forwarded."""
    body: JsonTemplate = None
    """A JSON body to send."""
    form: Annotated[Any, checked(_form), WithJsonSchema({"type": ["object", "string"]})] = None
    """A form to send, written as `query` is."""
    multipart: Annotated[dict[str, Any], checked(Template)] | None = None
    """A multipart form to send. A field whose value is `files.NAME` carries that file."""
    content: Annotated[str, checked(Template)] | None = None
    """Text to send. A value inside it is escaped if the Content-Type header is XML, JSON or a form."""
    format: Literal["json", "xml"] = "json"
    """How to read the response."""
    response_schema: Annotated[Schema | None, Field(alias="schema")] = None
    """The JSON Schema of its response, for an upstream with no `openapi`. It gives a type, and is not enforced."""
    fail_when: WholeTemplate | None = None
    """A 2xx is a failure when this is true. It can read `response.status`, `.headers` and `.body`."""
    require: tuple[RequirementConfig, ...] = ()
    """Conditions on its value, as `steps.NAME`. The first that fails refuses the request."""
    undo: Off[UndoConfig] = Field(default=None, validate_default=False)
    """Takes the write back if the request then fails. `false` says that it may stay, so it is not listed in doubt."""
    pages: Switch[PagesConfig] = default(False)
    cache: Switch[StepCacheConfig] = default(False)
    timeout: Duration | None = None
    """Replaces the upstream's timeout."""
    when: WholeTemplate | None = None
    """The step is skipped when this is false, null or empty. If it reads `item`, only that item is."""
    needs: Many[str] = ()
    """Steps to wait for, beside those that its templates name."""
    each: WholeTemplate | None = None
    """A list. The call is made for each `item`, and the value is the list of responses."""
    concurrency: Count = 10
    """With `each`, the most calls in flight."""
    max_items: Count = 1000
    """With `each`, the most items that are called for. The rest fail."""
    batch: BatchConfig | None = None
    join: KeyOrBoolean = False
    """With `each`, gives the items back with the response under this key, or merged in for `true`."""
    pick: Pick | None = None
    """The fields to keep: a list of names, or new names with an expression each, in which `$` is the scope."""
    into: KeyOrBoolean = True
    """The key to nest the value under. `true` merges it into the response, and `false` leaves it out."""
    tolerate: Tolerated = ()
    """4xx statuses that give the fallback, or nothing, and do not end the request. `4xx` means all of them."""
    stale: Duration | None = None
    """On failure, gives the last good response to the same request if it is no older than this."""
    secondary: UpstreamName | None = None
    """On failure, and with no stale response, makes the same call to this upstream."""
    wait: Duration | None = None
    """How long the response waits for this optional step. The call then goes on in the background, to its timeout."""
    fallback: Built = None
    """The value when all else failed, or `{python: module:function}`. A step with one is optional."""

    @property
    def optional(self) -> bool:
        return "fallback" in self.model_fields_set

    @property
    def only_reads(self) -> bool:
        """Whether it is a POST that changes nothing."""
        return self.method == "POST" and bool(self.safe or self.cache or self.stale or self.pages)

    @property
    def writes(self) -> bool:
        """Whether its call may change something. A Python step's calls are known only as it makes them."""
        return self.method not in SAFE and not self.only_reads

    @property
    def may_stay(self) -> bool:
        return self.undo is None and "undo" in self.model_fields_set

    @cached_property
    def reads(self) -> dict[str, set[Read]]:
        """What its templates read, by key. A key that reads nothing is left out."""
        found: dict[str, Any] = {
            "path": self.path and path_template(self.path).reads,
            "query": self.query and UrlTemplate("/", self.query).reads,
            "headers": self.headers and HeaderTemplates(self.headers).reads,
            "batch": self.batch and Template(self.batch.key).reads,
            "form": self.form and form_body(self.form).reads,
            "pages": self.pages and Template(self.pages.templates).reads,
            "cache": self.cache and Template(self.cache.tags).reads,
            "undo": self.undo and self.undo.reads,
            "require": {read for each in self.require for read in each.reads},
            "needs": {("steps", name) for name in self.needs},
            **{key: scope_reads(sources) for key, sources in self._selectors.items()},
        }
        for key in ("body", "multipart", "content", "fail_when", "when", "each", "fallback"):
            if source := getattr(self, key):
                found[key] = Template(source).reads
        return {key: reads for key, reads in found.items() if reads}

    @property
    def _selectors(self) -> dict[str, list[str]]:
        batch = self.batch
        of_batch = ([batch.match], [batch.records] if batch.records else []) if batch else ([], [])
        return dict(zip(SELECTOR_KEYS, ([*(self.pick or {}).values()], *of_batch), strict=True))

    @cached_property
    def expressions(self) -> dict[str, list[Expression]]:
        """By the same keys as `reads`. A key that has none is left out."""
        sources = {key: getattr(self, key) for key in (*SENT_KEYS, "fail_when", "when", "each", "fallback")}
        sources["batch"] = self.batch and self.batch.key
        sources["pages"] = self.pages and self.pages.templates
        sources["cache"] = self.cache and self.cache.tags
        sources["undo"] = self.undo and dict(self.undo)
        sources["require"] = [[each.that, each.detail] for each in self.require]
        found = {key: [*expressions_in(source)] for key, source in sources.items() if source}
        found |= {key: [*map(expression, sources)] for key, sources in self._selectors.items()}
        return {key: expressions for key, expressions in found.items() if expressions}

    @property
    def item_condition(self) -> str | None:
        """`when`, if it skips single items."""
        return self.when if self.each and reads_name(self.reads.get("when", ()), "item") else None

    @property
    def condition(self) -> str | None:
        """`when`, if it skips the whole step."""
        return None if self.item_condition else self.when

    def sends(self, name: str) -> bool:
        """Whether a template of its request reads this name."""
        return any(read[:1] == (name,) for key in SENT_KEYS for read in self.reads.get(key, ()))

    @property
    def content_type(self) -> str:
        return next((value or "" for name, value in self.headers.items() if name.lower() == "content-type"), "")

    @property
    def body_template(self) -> BodyTemplate | None:
        if self.content is not None:
            return text_body(self.content, self.content_type)
        if self.multipart is not None:
            return multipart_body(self.multipart)
        return form_body(self.form) if self.form is not None else None if self.body is None else json_body(self.body)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The steps that it waits for. `undo` and `require` read only those, and the step itself."""
        reads = (read for key, reads in self.reads.items() if key not in ("undo", "require") for read in reads)
        return tuple(sorted({read[1] for read in reads if read[:1] in (("steps",), ("responses",)) and len(read) > 1}))

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        given = self.model_fields_set
        if self.python is not None and (clash := [key for key in _CALL_KEYS if key in given]):
            raise ValueError(f"a python step makes its own calls, so it takes no {', '.join(clash)}")
        if self.python is None and (self.upstream is None or self.path is None):
            raise ValueError("a step needs `upstream` and `path`, or `python`")
        self._check_safety()
        if self.pages and self.batch and self.batch.records:
            raise ValueError("with `pages`, say where the records are in `pages.items`, and not in `batch.records`")
        if self.pages and self.pages.next == "link" and self.sends("cursor"):
            raise ValueError("`cursor` needs a template in `pages.next` that gives it")
        self._check_body()
        if self.wait is not None and not self.optional:
            raise ValueError(
                "`wait` needs a `fallback` to give in the meantime; to bound a required step, set `timeout`"
            )
        if self.each is None and (stray := [key for key in _EACH_KEYS if key in given]):
            raise ValueError(f"{', '.join(stray)} can only be used with `each`")
        return self

    def _check_safety(self) -> None:
        implied = next((key for key in ("stale", "cache", "pages") if getattr(self, key)), None)
        if implied and (self.writes or ("safe" in self.model_fields_set and not self.safe)):
            raise ValueError(f"`{implied}` on a write would repeat it, or report one that never happened")
        if self.safe and self.writes:
            raise ValueError(f"a {self.method} writes; `safe` is for a POST that only reads, such as a GraphQL query")
        if "undo" in self.model_fields_set and not self.writes:
            raise ValueError(
                "`undo` is for a step that writes to an upstream, with no `safe`, `stale`, `cache` or `pages`"
            )

    def _check_body(self) -> None:
        if sum(body is not None for body in (self.body, self.form, self.multipart, self.content)) > 1:
            raise ValueError("a step sends only one of `body` (JSON), `form`, `multipart` and `content` (text)")
        if self.multipart is not None and any(name.lower() == "content-type" for name in self.headers):
            raise ValueError("`multipart` sets Content-Type, with its boundary; remove the header")
        kind = self.content_type.lower()
        is_text = isinstance(self.body, str) and any(isinstance(part, str) for part in split(self.body))
        if (
            self.body is not None
            and "{{" not in kind
            and ("urlencoded" in kind or "form-data" in kind or (is_text and kind and "json" not in kind))
        ):
            raise ValueError("`body` is sent as JSON; write a form under `form`, and other text under `content`")

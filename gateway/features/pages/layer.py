"""`pages`: follows a list's pages on the same upstream, and gives all of their items as one list."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

from msgspec.structs import replace

from gateway.core.build import Build
from gateway.core.layer import DRILL
from gateway.core.needs import StepNeeds
from gateway.core.steps import StepCall, StepHandler
from gateway.core.worst_case import Case, WorstCase
from gateway.features.compose.call import Answered, Tolerated
from gateway.features.compose.call_layer import request_template, shape_of
from gateway.features.compose.conditions_layer import scope_with_response
from gateway.features.compose.parts import NOTHING
from gateway.features.pages.config import PagesConfig
from gateway.features.pages.counting import Counting
from gateway.features.pages.following import Repeats, ends_early, next_page
from gateway.http.charsets import client_text, wire_bytes
from gateway.http.errors import BadBody, BadStatus
from gateway.http.messages import Request, Response
from gateway.http.paths import has_dot_segment
from gateway.http.query import parameters
from gateway.model.plan import StepLayer
from gateway.templates.comparing import is_true
from gateway.templates.expression import BadValue
from gateway.templates.needs import Read
from gateway.templates.url import escape, scalar, whole_expression
from gateway.upstream.transport import Address
from gateway.values import as_text
from gateway.values.needs import DECODED, UNUSED, Needs, of_items, union

_AS_WRITTEN = "/?%:@!$&'()*+,;=[]"


class PagesLayer(StepLayer[PagesConfig]):
    key = "pages"
    off_in = ()

    def wrap(self, inner: StepHandler, build: Build) -> StepHandler:
        return _Pages(self, inner).fetch

    def needs(self, wanted: Needs, inner: Callable[[Needs], StepNeeds]) -> StepNeeds:
        config, shape = self.settings, shape_of(self)
        items = whole_expression(config.items).needs(of_items(shape.needs(wanted).item | Repeats.ITEM))
        items |= shape.scope_needs(wanted)
        others = (whole_expression(each).needs(DECODED) for each in config.templates if each != config.items)
        return inner(UNUSED).reading(union(items, *others))

    def worst_case(self, inner: WorstCase, case: Case) -> WorstCase:
        pages = self.settings.max
        return inner._replace(seconds=inner.seconds * pages, calls=inner.calls * pages, may_degrade=True)


class _Pages:
    def __init__(self, layer: PagesLayer, inner: StepHandler) -> None:
        config, step = layer.settings, layer.step
        assert step.upstream is not None
        self.inner, self.template, self.shape = inner, request_template(layer), shape_of(layer).apply
        self.items = whole_expression(config.items)
        self.next = whole_expression(config.next) if "{{" in config.next else None
        self.param = config.parameter(step.sends("cursor"))
        self.takes_cursor = self.param is not None or step.sends("cursor")
        self.end_status = config.end_status
        self.counting = None if config.first is None else Counting(config)
        self.most, self.byte_limit = config.max, layer.config.limits.part
        urls = [entry.url for side in layer.config.side_configs(step.upstream) for entry in side.urls]
        # A recording's links name the upstream as it was then.
        self.hosts = None if layer.plan.mode in DRILL else {Address.parse(url).origin.authority for url in urls}

    async def fetch(self, call: StepCall) -> Any:
        pages, items, is_whole = await (self._count(call, self.counting) if self.counting else self._follow(call))
        value = self.shape(items, call.scope)
        # Only now, since after a `wait` the call has meanwhile been given a stale response.
        call.response, call.later_pages, call.is_truncated = pages[0], pages[1:], False
        if not is_whole:
            call.truncate()
        return value

    async def _follow(self, call: StepCall) -> tuple[list[Response], list[Any], bool]:
        """The responses, their items, and whether those are all. It stops where the links go in a circle."""
        items: list[Any] = []
        responses: list[Response] = []
        asked, repeats, size, is_whole = set[object](), Repeats(), 0, True
        page = StepCall(call.state, call.scope, call.step, self.template.request_of(call), keys=call.keys)
        asked.add(sent := self._identity(page))
        for _ in range(self.most):
            responses.append(response := await self._response(page, call, is_first=not responses))
            size = self._size_with(response, size)
            try:
                found, following = self._items_of(page), self._after(page)
                previous, sent = sent, following and self._identity(following)
            except BadValue as error:
                raise error.as_failure() from None
            items += (new := repeats.new_in(found))
            is_whole = is_whole and len(new) == len(found)
            if following is None or (sent == previous and not found):  # some APIs end by giving the cursor back
                return responses, items, is_whole and not ends_early(response)
            if sent in asked:
                break
            asked.add(sent)
            page = following
        return responses, items, False

    async def _count(self, call: StepCall, counting: Counting) -> tuple[list[Response], list[Any], bool]:
        """As `_follow`. A total or a Link outweighs a short page, since an upstream may cap the size asked for."""
        items: list[Any] = []
        responses: list[Response] = []
        repeats, size, received, remains = Repeats(), 0, 0, None
        for asked in range(self.most):
            page = self._at(call, counting.following(asked, received))
            try:
                response = await self._response(page, call, is_first=not asked)
            except (Answered, BadStatus) as error:
                if not asked or error.response.status not in self.end_status:
                    raise
                return responses, items, not remains and len(items) == received
            responses.append(response)
            size = self._size_with(response, size)
            try:
                received += len(found := self._items_of(page))
                remains = counting.remains(scope_with_response(page), asked + 1, received, len(found))
            except BadValue as error:
                raise error.as_failure() from None
            items += (new := repeats.new_in(found))
            if remains is None and (next_page(response) is not None or (found and ends_early(response))):
                remains = True
            # A page of nothing but repeats means that the upstream ignores the count, or stays on its last page.
            if not new or remains is False or (remains is None and counting.is_short(len(found))):
                return responses, items, not remains and len(items) == received
        return responses, items, False

    def _at(self, call: StepCall, cursor: Any) -> StepCall:
        """The call for the page with this cursor or count."""
        page = StepCall(call.state, {**call.scope, "cursor": cursor}, call.step, keys=call.keys)
        if self.param is not None:
            request = self.template.request_of(page)
            request.query = _with_parameter(request.query, self.param, as_text(cursor))
        return page

    def _size_with(self, response: Response, size: int) -> int:
        assert isinstance(response.body, bytes)
        if (size := size + len(response.body) + 1) > self.byte_limit:
            raise BadBody(f"The upstream's pages together are larger than {self.byte_limit} bytes.")
        return size

    def _identity(self, page: StepCall) -> object:
        request = self.template.request_of(page)
        return request.target, tuple(request.headers), request.body

    async def _response(self, page: StepCall, call: StepCall, is_first: bool) -> Response:
        try:
            await self.inner(page)
        except Exception as error:
            call.response = page.response
            if isinstance(error, Tolerated) and not is_first:  # the list exists, so "nothing" would be untrue
                raise BadStatus(error.response) from None
            raise
        assert page.response is not None
        return page.response

    def _items_of(self, page: StepCall) -> list[Any]:
        """A list that is null is empty, and so is a 204. A page without one may be an error in disguise."""
        items = self.items.evaluate(scope := scope_with_response(page))
        if isinstance(items, list):
            return items
        if items is not None:
            raise BadValue(self.items, "is not a list", items)
        assert page.response is not None
        is_null = page.response.value is not NOTHING and any(_is_null(scope, read) for read in self.items.reads)
        if not is_null and page.response.status != 204:
            raise BadValue(self.items, "is missing from a page; if that means an empty list, add || `[]`")
        return []

    def _after(self, page: StepCall) -> StepCall | None:
        """The call for the next page, if there is one."""
        request, response = page.request, page.response
        assert request is not None and response is not None
        if response.unredacted is not None:
            page = StepCall(page.state, page.scope, page.step, request, keys=page.keys)
            page.response = response = response.unredacted
        if self.next is None:
            text = None if (link := next_page(response)) is None else client_text(link)
        else:
            value = self.next.evaluate(scope_with_response(page))
            text = scalar(value, self.next) if is_true(value) else None
        if text is None:
            return None
        if not self.takes_cursor:
            return StepCall(page.state, page.scope, page.step, self._followed(text, request, response))
        return self._at(page, value)

    def _followed(self, link: str, request: Request, response: Response) -> Request:
        """Only the link's path and query are used, so no link can send a call, or its credentials, anywhere else."""
        origin = response.origin or request.context.origin._replace(prefix=b"")
        current = client_text(b"%b://%b%b" % origin + request.target)
        try:
            url = urlsplit(urljoin(current, link))
        except ValueError:
            raise BadBody("The link to the next page is not a URL.") from None
        path, query = (quote(wire_bytes(part), safe=_AS_WRITTEN).encode() for part in (url.path, url.query))
        # An upstream that obeys X-Forwarded-Host names the gateway in its links.
        hosts = {origin.authority, request.context.origin.authority, *(self.hosts or ())}
        host = wire_bytes(url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80"))
        is_inside = path == origin.prefix or path.startswith(origin.prefix + b"/")
        if (self.hosts is not None and host not in hosts) or not is_inside or has_dot_segment(unquote_to_bytes(path)):
            raise BadBody("The link to the next page leads outside the upstream.")
        return replace(request, path=path[len(origin.prefix) :] or b"/", query=query, tried=[])


def _with_parameter(query: bytes, name: str, value: str) -> bytes:
    others = [sent for each, _, sent in parameters(query) if sent and each != name]
    return b"&".join([f"{escape(name)}={escape(value)}".encode(), *others])


def _is_null(value: Any, path: Read) -> bool:
    """Whether the path leads to a null that is written out."""
    for name in path:
        if type(value) is not dict or name not in value:
            return False
        value = value[name]
    return value is None

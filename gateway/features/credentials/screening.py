"""The gateway's own credentials on a call: their failure is not the client's, and no response may repeat them."""

import base64
import binascii
import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote, quote_plus

from msgspec.structs import replace

from gateway.features.credentials.echoes import REDACTED, Echoes
from gateway.http.bodies import decompress
from gateway.http.context import Context, Slot
from gateway.http.errors import BadStatus, UpstreamError
from gateway.http.messages import Handler, Headers, Request, Response, header, tokens, without
from gateway.http.reasons import BAD_STATUS
from gateway.http.streams import buffer

CLIENT_CREDENTIALS = frozenset({b"authorization", b"cookie"})
MAX_SEARCHED = 2**20
"""An error's body is dropped if it is larger, or takes over `SEARCH_TIMEOUT` seconds to arrive."""
SEARCH_TIMEOUT = 1
_SHORTEST = 6  # a shorter text could be anything
_KEY_LENGTH = 16

_PUBLIC_NAME = re.compile(rb"accept.*|content-.*|host|origin|referer|user-agent|x-forwarded-.*|.*-(version|host)")
_CREDENTIAL_NAME = re.compile(
    rb"auth(?!or(?!i[sz]))|cookie|token|secret|passw|credential|signature|session|jwt|app-?id"
    rb"|(?<!idempotency-)(?<!partition-)(?<!routing-)(?<!cache-)key"
)
_RANDOM = re.compile(rb"(?=\D*\d)(?=[^A-Za-z]*[A-Za-z])[\w+/=-]{24,}")
_SECRET_NAME = re.compile(
    rb"(auth|auth[a-z]+ation|cookie|token|secret|passw[a-z]*|credentials?|signature|session(-?id)?|jwt|appid"
    rb"|(?<!sort-)(?<!order-)(?<!group-)(?<!project-)(?<!public-)(?<!publishable-)key)\d*(-|$)"
)
_IDENTIFIER_NAME = re.compile(
    rb"((?<!session)(?<!session-)(?<!app)id|user|name|mail|ur[il]|path|realm|domain|region|tenant|account|org"
    rb"|organi[sz]ation|project|workspace|type|method|scope|audience|issuer)$"
)
_UUID = re.compile(rb"\w{8}(-\w{4}){3}-\w{12}")
_READABLE_CODINGS = (b"gzip", b"x-gzip", b"deflate", b"identity")
_DESCRIBES_THE_BYTES = frozenset(b"content-length content-encoding content-md5 content-digest repr-digest etag".split())
UNASKED = Slot[Mapping[bytes, list[bytes]]](is_inherited=True)
"""On a proxy, the client's credentials that the route does not name, by header."""
READS_FAILURES = Slot[bool]()
"""Whether a step reads its upstream's 5xx, for a rule in `errors`."""


class CredentialsRefused(UpstreamError):
    """The refusal is about the gateway's credentials, so the client is not sent it."""

    kind = BAD_STATUS

    def __init__(self) -> None:
        super().__init__("The upstream refused the gateway's credentials.")


def is_credential(name: bytes, value: bytes = b"") -> bool:
    """Whether a header says who is asking, going by its name, or by a value that looks like a key."""
    name = name.replace(b"_", b"-")
    if _PUBLIC_NAME.fullmatch(name):
        return False
    return bool(_CREDENTIAL_NAME.search(name) or (_RANDOM.fullmatch(value) and not name.endswith(b"-id")))


def is_secret(name: bytes, value: bytes) -> bool:
    """A credential that is not just a name, such as an account's, which a success may well hold as data."""
    if not is_credential(name, value) or _IDENTIFIER_NAME.search(name := name.replace(b"_", b"-")):
        return False
    return bool(_SECRET_NAME.search(name) or (_RANDOM.fullmatch(value) and not _UUID.fullmatch(value)))


class OwnCredentials:
    """The fixed headers of a call. All but the well-known ones are kept secret, whether or not they are credentials."""

    def __init__(self, fixed: Headers, others: Sequence[tuple[bytes, bytes]] = ()) -> None:
        """`others` are credentials that are sent elsewhere than in a header, each with its name."""
        self.names = {name for name, value in fixed if is_credential(name, value)}
        hidden = [piece for name, value in fixed if not _PUBLIC_NAME.fullmatch(name) for piece in _pieces(name, value)]
        secret = [piece for pair in fixed if is_secret(*pair) for piece in _pieces(*pair, only_secret=True)]
        secret += [value for name, value in others if is_secret(name, value)]
        encoded = {form for each in secret if len(each) >= _SHORTEST for form in _in_base64(each)}
        self._secrets = sorted(_all_forms([*hidden, *(value for _, value in others)]) | encoded, key=len, reverse=True)
        self.echoes = Echoes(_all_forms(secret), encoded)

    def __bool__(self) -> bool:
        return bool(self.names or self._secrets)

    async def screen(self, response: Response, sent: Headers, context: Context) -> None:
        """Take the secrets out of a response that is no success. Raises CredentialsRefused if they are at fault."""
        repeats = await self._redact(response, context)
        if response.status in (401, 403, 407) and (repeats or self._is_blamed(response, sent)):
            response.close()
            raise CredentialsRefused

    def _is_blamed(self, response: Response, sent: Headers) -> bool:
        """A 403 with no challenge is as often about the resource, and a 401 may be about the client's credential."""
        if not self.names or response.status == 407:
            return bool(self.names)
        is_challenge = response.status == 401 or header(response.headers, b"www-authenticate") is not None
        return is_challenge and not any(name in CLIENT_CREDENTIALS and name not in self.names for name, _ in sent)

    async def _redact(self, response: Response, context: Context) -> bool:
        """Returns whether the response repeated a secret."""
        if not self._secrets:
            return False
        repeats = self.redact_headers(response)
        text = await _text_of(response, context)
        body = b"" if text is None else self._without_secrets(text)
        if body != text:
            response.close()
            response.body = body
            response.headers = [
                *without(response.headers, _DESCRIBES_THE_BYTES),
                (b"content-length", b"%d" % len(body)),
            ]
        return repeats or (text is not None and body != text)

    def redact_headers(self, response: Response) -> bool:
        """Returns whether they repeated a secret."""
        values = b"\n".join([value for _, value in response.headers])
        if repeats := any(secret in values for secret in self._secrets):
            response.headers = [(name, self._without_secrets(value)) for name, value in response.headers]
        return repeats

    def _without_secrets(self, text: bytes) -> bytes:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return text


async def call_with(own: OwnCredentials, inner: Handler, request: Request) -> Response:
    """Call a handler that adds `own` to the request."""
    context, is_relayed = request.context, request.reader is None
    sent = without_unasked(request) if own.names else request.headers
    try:
        response = await inner(replace(request, headers=with_readable_codings(sent)))
    except BadStatus as error:
        if is_relayed or error.response.status < 500 or READS_FAILURES.get(context):  # or else it is discarded unread
            await own.screen(_without_session(own, error.response, context), sent, context)
        raise
    if _without_session(own, response, context).status >= 300:
        await own.screen(response, sent, context)
        return response
    if is_relayed and (own.names or own.echoes):
        own.redact_headers(response)
    if own.echoes:
        own.echoes.screen(request, response)
    return response


async def without_echoes(echoes: Echoes, inner: Handler, request: Request) -> Response:
    """For a step's own credentials. Its refusals are screened further out."""
    response = await inner(request)
    if response.status < 300:
        echoes.screen(request, response)
    return response


def _without_session(own: OwnCredentials, response: Response, context: Context) -> Response:
    """A session that the gateway's credentials opened is not the client's to have."""
    if own.names and b"cookie" in (UNASKED.get(context) or ()):
        response.headers = without(response.headers, {b"set-cookie"})
    return response


def without_unasked(request: Request) -> Headers:
    """The call's headers, less those credentials of the client's that the file does not ask for."""
    if (unasked := UNASKED.get(request.context)) is None:
        return request.headers
    return [pair for pair in request.headers if pair[0] not in unasked or pair[1] not in unasked[pair[0]]]


def with_readable_codings(headers: Headers) -> Headers:
    """A request's headers, asking for no coding in which a response could not be searched."""
    if (accepted := header(headers, b"accept-encoding")) is None:
        return headers
    readable = [each for each in tokens(accepted) if each.partition(b";")[0].rstrip() in _READABLE_CODINGS]
    if header(headers, b"range") is not None:  # a part of a compressed body cannot be read
        readable = []
    return [*without(headers, {b"accept-encoding"}), (b"accept-encoding", b", ".join(readable) or b"identity")]


async def _text_of(response: Response, context: Context) -> bytes | None:
    """The decompressed body, or None if it cannot be had. The response keeps the body as it was sent."""
    try:
        response.body = body = await buffer(response.body, MAX_SEARCHED, SEARCH_TIMEOUT, context.reserve)
        return decompress(body, response.headers, MAX_SEARCHED) if isinstance(body, bytes) else None
    except (ValueError, UpstreamError):
        return None
    except BaseException:
        response.close()
        raise


def _pieces(name: bytes, value: bytes, only_secret: bool = False) -> list[bytes]:
    """The value, and those parts of it that an upstream may quote alone. A user's name or a preference is no secret."""
    if name == b"cookie":
        pairs = [pair.strip().partition(b"=")[::2] for pair in value.split(b";")]
        return [value, *(v for n, v in pairs if not only_secret or len(v) >= _KEY_LENGTH or is_secret(n.lower(), v))]
    scheme, _, rest = value.partition(b" ")
    pieces = [value, rest] if is_credential(name) else [value]
    if scheme.lower() == b"basic":
        with suppress(binascii.Error):
            user, _, password = (pair := binascii.a2b_base64(rest)).partition(b":")
            is_key = len(user) >= _KEY_LENGTH or not only_secret  # some APIs take a key as the user
            pieces += [pair, user if is_key and len(password) < _SHORTEST else password]
    return pieces


def _all_forms(secrets: Iterable[bytes]) -> set[bytes]:
    return {form for each in secrets if len(each) >= _SHORTEST for form in _forms(each)}


def _forms(secret: bytes) -> set[bytes]:
    """As it is, and as URLs, HTML and JSON write it."""
    text = secret.decode("latin-1")
    in_json = text.replace("\\", "\\\\").replace('"', '\\"')
    in_url = quote(secret, safe="")
    in_lower_case = re.sub("%..", lambda found: found[0].lower(), in_url)
    escaped = (quote(secret), in_url, in_lower_case, quote(in_url), quote_plus(secret), html.escape(text), in_json)
    dialects = (in_json.replace("/", "\\/"), in_json.replace("+", "\\u002B"), in_json.replace("=", "\\u003d"))
    return {secret, *(each.encode("latin-1") for each in (*escaped, *dialects))}


def _in_base64(secret: bytes) -> Iterator[bytes]:
    """At each alignment in a longer text, without the characters at its ends, which its neighbours change."""
    for before in range(3):
        start, end = -(-before * 8 // 6), (before + len(secret)) * 8 // 6
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield encode(bytes(before) + secret)[start:end]

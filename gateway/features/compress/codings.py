"""Content codings: choosing one from Accept-Encoding, and compressing a body with it."""

import asyncio
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import brotli
from isal import isal_zlib

from gateway.http.messages import tokens
from gateway.http.streams import Stream
from gateway.http.writing import slices


class Encoder(NamedTuple):
    """Each function returns the next bytes of the output, which may be none."""

    process: Callable[[bytes | memoryview], bytes]
    flush: Callable[[], bytes]
    finish: Callable[[], bytes]


def _brotli() -> Encoder:
    # The library's default quality is for files that are compressed once. The window bounds the encoder's memory.
    encoder = brotli.Compressor(quality=4, lgwin=18)
    return Encoder(encoder.process, encoder.flush, encoder.finish)


def _gzip() -> Encoder:
    # ISA-L's best level is within a tenth of zlib's level 4 in size. Its lower ones can be half as large again.
    encoder = isal_zlib.compressobj(isal_zlib.ISAL_BEST_COMPRESSION, wbits=16 + isal_zlib.MAX_WBITS)
    return Encoder(encoder.compress, lambda: encoder.flush(isal_zlib.Z_SYNC_FLUSH), encoder.flush)


ENCODERS = {b"br": _brotli, b"gzip": _gzip}
"""By the coding's name. The first wins a tie."""

_PREFERENCE = re.compile(rb"(?:x-)?(br|gzip|identity|\*)(?:\s*;\s*q=([01](?:\.\d*)?))?")


class Choice(NamedTuple):
    coding: bytes
    is_required: bool
    """Whether the client refuses a body that is not compressed."""


@lru_cache(maxsize=64)
def negotiate(accept_encoding: bytes | None) -> Choice | None:
    """The coding that the client prefers, or None for none (RFC 9110, section 12.5.3)."""
    matches = filter(None, map(_PREFERENCE.fullmatch, tokens(accept_encoding)))
    weights = {match[1]: float(match[2] or 1) for match in matches}
    others = weights.get(b"*")
    coding = max(ENCODERS, key=lambda name: weights.get(name, others) or 0)
    weight, identity = weights.get(coding, others), weights.get(b"identity", others)
    return Choice(coding, identity == 0) if weight and weight >= (identity or 0) else None


def compress(body: bytes, coding: bytes) -> bytes:
    encoder = ENCODERS[coding]()
    return encoder.process(body) + encoder.finish()


class CompressedStream(Stream):
    """Compresses a slice in each turn of the event loop, and sends all that it has before it waits for more."""

    def __init__(self, source: bytes | Stream, coding: bytes) -> None:
        super().__init__(None)
        self._encoder: Encoder | None = ENCODERS[coding]()
        self._source = source if isinstance(source, Stream) else None
        self._output = _encoded(source, self._encoder) if isinstance(source, bytes) else iter(())
        if self._source is not None:
            self.when_closed(self._source.close)

    async def _next(self) -> bytes:
        while self._encoder is not None:
            for data in self._output:
                await asyncio.sleep(0)
                if data:
                    return data
            if self._source is not None and (chunk := await self._source.read()):
                self._output = _encoded(chunk, self._encoder)
            else:
                encoder, self._encoder = self._encoder, None
                return encoder.finish()
        return b""


def _encoded(chunk: bytes, encoder: Encoder) -> Iterator[bytes]:
    """Each slice is flushed. Brotli would otherwise put off the work of several, and do it in one long turn."""
    return (encoder.process(view) + encoder.flush() for view in slices(chunk))

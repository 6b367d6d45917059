"""`limits.buffers` counts a body once, so reading and checking it must not hold it twice."""

import tracemalloc

import pytest

from gateway.http.streams import PrefixedStream, Stream, buffer
from gateway.values.needs import KEPT
from gateway.values.partial import PartialDecoder

SIZE = 4_000_000


class Chunks(Stream):
    left = SIZE

    async def _next(self):
        size = min(self.left, 50_000)
        self.left -= size
        return b"x" * size


@pytest.fixture
def peak():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


@pytest.mark.parametrize("length", [SIZE, None])
async def test_a_body_is_held_once_while_it_is_read(length, peak):
    body = await buffer(Chunks(length), SIZE, reserve=lambda size: None)
    assert peak() < 1.3 * SIZE
    assert body == b"x" * SIZE


async def test_a_body_that_is_shorter_than_declared_is_not_padded():
    stream = PrefixedStream(b"abc")
    stream.length = 10
    assert await buffer(stream, 10, reserve=lambda size: None) == b"abc"


def test_text_is_checked_without_decoding_it_whole(peak):
    data, decoder = b'"%b"' % ("😀".encode() + b"x" * SIZE), PartialDecoder(KEPT)
    tracemalloc.reset_peak()
    decoder.decode(data)
    assert peak() < 2.3 * SIZE  # the body, and the scan for its depth


@pytest.mark.parametrize("shift", range(4))
def test_a_character_may_span_two_slices_and_a_broken_one_may_not(shift):
    data, decoder = b'"%b"' % (b"x" * shift + "😀".encode() * 40_000), PartialDecoder(KEPT)
    assert bytes(decoder.decode(data)) == data
    for at in (100, 65_535, 65_536, len(data) - 2):
        with pytest.raises(UnicodeDecodeError):
            decoder.decode(data[:at] + b"x" + data[at + 1 :])

import gc
import itertools
import weakref

import pytest

from gateway.upstream.parser import ResponseParser

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nX-Trailer: 1\r\n\r\n"
REUSABLE = {
    "length": (True, b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\nX-A: b \r\n\r\nabc", 200, b"abc"),
    "chunked": (True, CHUNKED, 200, b"hi"),
    "interim": (True, b"HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n" + CHUNKED, 200, b"hi"),
    "no content": (True, b"HTTP/1.1 204 No Content\r\n\r\n", 204, b""),
    "not modified": (True, b"HTTP/1.1 304 Not Modified\r\nContent-Length: 0\r\n\r\n", 304, b""),
    "head": (False, b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", 200, b""),
    "blank line after": (True, b"HTTP/1.1 404 Not Found\r\nContent-Length: 1\r\n\r\nx\r\n", 404, b"x"),
}


def read(parser, name):
    has_body, data, status, body = REUSABLE[name]
    parser.expect(has_body)
    assert (parser.feed(data), parser.status, parser.is_complete, parser.is_reusable) == (body, status, True, True)
    return parser.headers, parser.length, parser.is_chunked


def test_a_response_reads_the_same_whatever_came_before_it_on_the_connection():
    for first, second in itertools.product(REUSABLE, repeat=2):
        parser = ResponseParser()
        earlier = read(parser, first)
        assert read(parser, second) == read(ResponseParser(), second)
        assert earlier == read(ResponseParser(), first)


@pytest.mark.parametrize("framing", [b"Content-Length: 3\r\n", b""])
def test_a_body_sent_in_response_to_head_is_dropped_and_ends_the_connection(framing):
    parser = ResponseParser()
    parser.expect(False)
    assert parser.feed(b"HTTP/1.1 200 OK\r\n%b\r\nabc" % framing) == b""
    assert parser.is_complete and not parser.is_reusable


def test_a_closed_parser_is_freed_without_the_garbage_collector():
    parser = ResponseParser()
    alive = weakref.ref(parser)
    gc.disable()
    try:
        parser.close()
        del parser
        assert alive() is None
    finally:
        gc.enable()

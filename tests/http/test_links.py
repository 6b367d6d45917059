import pytest

from gateway.http.links import links, next_link


@pytest.mark.parametrize(
    ("value", "target"),
    [
        (rb'</l?page=2>; title="5\" disks"; rel="next"', b"/l?page=2"),
        (rb'</a>; title="\\"; rel=prev, </b,c;d>; REL = "last NEXT"', b"/b,c;d"),
        (b'</a>; title="x; rel=next"; rel=prev', None),
        (b'</a>; title="x, </b>; rel=next"', None),
        (b"</a>; rel=prev; rel=next", None),
        (b"</a>; rel=next-archive", None),
        (b'</a>; rel=next; anchor="/other"', None),
        (b'junk "</a>; rel=next", , </b>;hidden;rel=next', b"/b"),
        (b"", None),
    ],
)
def test_the_next_link_is_found_by_the_headers_grammar(value, target):
    assert next_link(value) == target


@pytest.mark.parametrize("piece", [b"<", b"<,", b'"', b'\\"', b" ", b"; ", b";a=", b',"'])
def test_a_huge_malformed_header_has_no_link(piece):
    assert not list(links(piece * 50_000))

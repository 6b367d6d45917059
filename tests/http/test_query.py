import random
from urllib.parse import parse_qs

from gateway.http.query import parameters, query_values, without_parameter


def test_a_query_is_read_as_the_standard_library_reads_it_and_can_be_passed_on_unchanged():
    chance, pieces = random.Random(1), [*"ab=&&+;%[", "%2B", "%26", "%3D", "%20", "%C3%A9", "%FF"]
    for _ in range(2000):
        query = "".join(chance.choices(pieces, k=chance.randrange(10)))
        assert query_values(query.encode()) == parse_qs(query, keep_blank_values=True, errors="surrogateescape")
        assert b"&".join(sent for _, _, sent in parameters(query.encode())) == query.encode()


def test_a_parameter_is_removed_in_every_spelling():
    assert without_parameter(b"a+b=1&c=%41&a%20b=2&%61+b", "a b") == b"c=%41"

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.features.cors.config import CorsConfig
from gateway.http.wildcards import wildcard_pattern


@settings(max_examples=500)
@given(st.lists(st.tuples(st.text("a.:", max_size=2), st.text("a.:", max_size=3)), min_size=1, max_size=4))
def test_it_matches_what_plain_backtracking_does(pieces):
    fixed, text = [each for each, _ in pieces], "".join(map("".join, pieces[:-1])) + pieces[-1][0]
    plain = "[a.]+".join(map(re.escape, fixed))
    assert bool(re.fullmatch(wildcard_pattern(fixed, "[a.]"), text)) == bool(re.fullmatch(plain, text))


def test_a_long_origin_is_judged_without_backtracking():
    """With backtracking this would not end."""
    pattern = CorsConfig(origins="https://*.*.*.*.corp.test").origin_pattern()
    assert not pattern.fullmatch(b"https://" + b"a." * 15_000)
    assert pattern.fullmatch(b"https://a.b.c.d.e.corp.test")
    assert not pattern.fullmatch(b"https://a.b.c.corp.test")

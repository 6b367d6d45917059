import json

from hypothesis import given
from hypothesis import strategies as st

from gateway.values.codec import MAX_DEPTH, decode


@given(st.lists(st.integers(1, MAX_DEPTH + 1) | st.sampled_from([MAX_DEPTH, MAX_DEPTH + 1]), min_size=1, max_size=30))
def test_a_document_is_refused_exactly_when_it_goes_too_deep(depths):
    text, at = "", 0
    for depth in depths:
        text += "[" * (depth - at) + "]" * (at - depth)
        at = depth
    text = (text + "]" * at).replace("][", '],"]]",[')
    try:
        assert decode(text.encode()) == json.loads(text)
        is_refused = False
    except ValueError:
        is_refused = True
    assert is_refused == (max(depths) > MAX_DEPTH)

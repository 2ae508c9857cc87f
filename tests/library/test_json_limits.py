import json

from hypothesis import given, settings
from hypothesis import strategies as st

from epochal.json_limits import check_json
from epochal.limits import MEBIBYTE, Limits
from tests.tabular import refused

texts = st.text('[]{}",\\a', max_size=6)
documents = st.recursive(
    texts | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(texts, inner)
)


def depth_of(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth_of, value), default=0) if isinstance(value, list) else 0


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(documents, st.integers(0, 30))
def test_the_depth_is_that_of_the_parsed_value_wherever_a_piece_ends(document, cut):
    value = [[document]]
    text = b" " * (MEBIBYTE - cut) + json.dumps(value).encode()

    check_json(text, Limits(max_json_depth=depth_of(value)))
    with refused("limit_exceeded", "EPOCHAL_MAX_JSON_DEPTH"):
        check_json(text, Limits(max_json_depth=depth_of(value) - 1))

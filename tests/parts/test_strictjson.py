import pytest
from hypothesis import given
from hypothesis import strategies as st

from substrate import SubstrateError, strictjson

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(values)
def test_every_value_survives_the_round_trip(value):
    assert strictjson.parse(strictjson.dump(value)) == value


@pytest.mark.parametrize(
    "text",
    [b'{"a":1,"\\u0061":2}', b"NaN", b"-Infinity", b"1e999", b'"\\ud800"', b'{"\\uDC00":1}', b'"\xff"', b"{} {}", b""],
)
def test_json_with_more_than_one_meaning_is_refused(text):
    with pytest.raises(ValueError, match=r"\w"):
        strictjson.parse(text)


def test_depth_counts_nesting_and_not_brackets():
    assert strictjson.parse(b"[" * 128 + b"]" * 128)
    assert strictjson.parse(b'["' + b"[" * 500 + b'",' + b"[]," * 500 + b"0]")
    for depth in (129, 100_000):
        with pytest.raises(SubstrateError, match="TOO_DEEP"):
            strictjson.parse(b"[" * depth + b"]" * depth)


def test_integers_are_exact_up_to_a_limit_that_the_refusal_names():
    assert strictjson.parse(b"9" * 4300) == 10**4300 - 1
    for attempt in (lambda: strictjson.parse(b"9" * 4301), lambda: strictjson.dump(10**4300)):
        with pytest.raises(ValueError, match="more than 4300 digits; send it as a string"):
            attempt()

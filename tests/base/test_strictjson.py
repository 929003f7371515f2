import json
import tracemalloc
from copy import deepcopy
from datetime import date
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from substrate import SubstrateError
from substrate.base import strictjson
from substrate.model.call import Call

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


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.from_regex(r"-?(0|[1-9][0-9]{0,20})\.[0-9]{1,22}([eE](-[0-9]{1,3}|\+?[0-9]{1,2}))?", fullmatch=True))
def test_a_fraction_keeps_its_value_and_is_a_plain_float_if_one_stands_for_it(text):
    for read in (strictjson.parse, strictjson.load):
        value = deepcopy(read(f'{{"n":[{text},null]}}'.encode()))
        assert (type(value["n"][0]) is float) == (Decimal(repr(float(text))) == Decimal(text))
        for write in (strictjson.dump, strictjson.canonical, strictjson.dumps):
            assert json.loads(write(value), parse_float=Decimal) == {"n": [Decimal(text), None]}


@pytest.mark.parametrize("text", [b"1e-4301", b"1e-" + b"9" * 30, b"0." + b"1" * 4301], ids=len)
def test_a_fraction_is_exact_up_to_a_limit_that_the_refusal_names(text):
    with pytest.raises(ValueError, match="more than 4300 decimal places; send it as a string"):
        strictjson.parse(text)
    assert strictjson.dump(strictjson.load(text)) == text


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(2**63, 2**80)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck))
@given(VALUES)
def test_the_fast_library_and_the_standard_one_agree(value):
    written = strictjson.dump(value)
    assert repr(json.loads(written)) == repr(value)
    assert repr(strictjson.parse(written)) == repr(strictjson.parse(written + b" ")) == repr(value)


@pytest.mark.parametrize("beside", ["text", None])
@pytest.mark.parametrize(
    "value", [float("nan"), float("inf"), {1, 2}, b"bytes", date(2030, 1, 1), Call("", "", "", "")]
)
def test_what_json_cannot_hold_is_refused_whichever_library_sees_it(value, beside):
    with pytest.raises((TypeError, ValueError)):
        strictjson.dump([value, beside])


@pytest.mark.parametrize("digits", ["1", "-1.25", "9.999999999999999"])
def test_a_number_has_one_spelling(digits):
    """A saved receipt is checked by writing its result again, perhaps years later and with another orjson."""
    for number in (float(f"{digits}e{power}") for power in range(-324, 308)):
        for value in (number, [number], [number, 0], {"n": number}):
            assert strictjson.dump(value) == json.dumps(value, separators=(",", ":")).encode()


@pytest.mark.parametrize("value", ["x" * 200, "x" * 5000, list(range(3000))], ids=["short", "long", "list"])
def test_what_is_written_holds_no_more_memory_than_its_length(value):
    """Caches and backlogs are bounded by the lengths of what they keep."""
    tracemalloc.start()
    try:
        kept = [strictjson.dump(value) for _ in range(1000)]
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 3 * sum(map(len, kept))

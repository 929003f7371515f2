"""An expression gives true, gives false or is undecided, whoever wrote it and whatever it is given."""

import json
from datetime import UTC, datetime
from decimal import ROUND_HALF_EVEN, ROUND_HALF_UP, Decimal
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from substrate.base import strictjson
from substrate.base.expressions import EDITION, Expression, Undecided
from substrate.policy.facts import NAMES

NOW = datetime(2026, 7, 3, 22, 30, tzinfo=UTC)  # a Friday


def holds(source, trusted=True, **args):
    return Expression(source, NAMES, trusted=trusted, guard=True).holds({"args": args, "now": NOW})


def why_undecided(source, trusted=True, **args):
    with pytest.raises(Undecided) as raised:
        holds(source, trusted, **args)
    return str(raised.value)


@pytest.mark.parametrize(
    "source",
    [
        "args.a.all(x, true)",
        "args.a. // a comment\n all // another\n (x, true)",
        "args.a.map(// it's\n x, x) == []",
        "'''it's''' == '' || args.a.exists(x, true) || '''it's''' == ''",
        "r'\\' == '' || args.a.filter(x, true) == [] || '' == r'\\'",
    ],
)
def test_no_comment_or_string_hides_a_loop_from_an_untrusted_author(source):
    assert holds(source, a=[]) in (True, False)
    with pytest.raises(ValueError, match="may not use all"):
        Expression(source, NAMES, trusted=False)


def test_a_loop_inside_a_string_is_only_text():
    assert holds("args.s == '.all(x, ((((((((((((((((((('", trusted=False, s=".all(x, (((((((((((((((((((")


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("true || " * 200 + "true", "1024 characters"),
        ("1+" * 400 + "1 > 0", "200 operators"),
        ("!" * 900 + "true", "200 operators"),
        ("// " + ")" * 40 + "\n" + "(" * 40 + "true" + ")" * 40, "16 deep"),
        ("// '\n" + "[" * 40 + "]" * 40 + "// '", "16 deep"),
        ("args.a >", "not CEL"),
        ("(args.a", r"a \) is missing"),
        ("args.a = 1", "character 8"),
        ("arg.a > 1", "arg means nothing"),
        ("agent.nme == 'x'", "you may mean name"),
        ("call['singed']", "you may mean signed"),
        ("args.a.startswith('x')", "you may mean startsWith"),
        ("_going()", "no function _going"),
        ("args.a.matches('(')", "RE2"),
        ("args.a.matches('\\\\pL{900}')", "too large"),
        ("now.getHours('Europe/Berlim') > 9", "time zone"),
        ("now.getHours('../../etc/passwd') > 9", "time zone"),
    ],
    ids=lambda value: value[:20],
)
def test_a_faulty_expression_is_turned_down_before_it_runs(source, fault):
    with pytest.raises(ValueError, match=fault):
        Expression(source, NAMES, trusted=True)


def test_loops_work_and_end_however_long_their_lists_are():
    assert holds("args.a.filter(x, x > 1).map(x, x * 2).all(x, x in [4, 6])", a=[1, 2, 3])
    assert holds("args.a.map(x, x > 1, x + 1) == [3] && args.a.exists_one(x, x == 1 ? true : false)", a=[1, 2])
    cubic = "args.a.all(x, args.a.all(y, args.a.all(z, x + y + z >= 0)))"
    assert why_undecided(cubic, a=list(range(5000))) == "it takes more than 500,000 steps, which is the limit"
    assert "500,000 steps" in why_undecided(cubic + " || true", a=list(range(5000)))
    assert holds("size(args.a.map(x, x + 1).filter(x, x > 0)) == 30000", a=list(range(30_000)))


def test_large_values_count_only_where_they_are_read():
    large = {"text": "x" * 2**22, "rows": [[]] * 100_000, "small": 1}
    assert holds("args.o.small == 1 && has(args.o.rows) && !has(args.o.other)", trusted=False, o=large)
    assert holds("!args.text.contains('y')", **large)
    assert "100,000 steps" in why_undecided("size(" + "args.s+" * 60 + "'') > 0", trusted=False, s="x" * 10_000)
    assert "too long" in why_undecided("args.s.matches('(a|b)*a(a|b){200}c')", trusted=False, s="ab" * 50_000)
    assert "200 characters" in why_undecided("''.matches(args.p)", trusted=False, p="\\pL" * 300)


@pytest.mark.parametrize("amount", [501, 500.5, 2**63, 2**64 + 1, 1e300])
def test_numbers_compare_whatever_their_type(amount):
    assert holds("args.n > 500 && double(args.n) * 1.5 > 750", n=amount)
    assert not holds("args.n > 500", n=-amount)


def test_a_fault_names_no_value(caplog):
    faults = [
        why_undecided(source, s="hunter2", n=10**400)
        for source in ("args.s > 1", "{'a': true}[args.s]", "int(args.s) > 1", "now.getHours(args.s) > 1", "args.n + 1")
    ]
    assert "hunter2" not in str(faults) + caplog.text
    assert why_undecided("args.order.total > 1", order={}) == "there is no args.order.total"
    assert why_undecided("args.s", s="true") == "it gives neither true nor false"


def test_the_time_can_be_read_in_any_zone():
    assert holds("now.getHours() == 22 && now.getDayOfWeek() == 5")
    assert holds("now.getHours('Europe/Berlin') == 0 && now.getDayOfWeek('Europe/Berlin') == 6")
    assert holds("now.getHours('-03:30') == 19 && now.getMinutes('-03:30') == 0")
    assert holds("(now + duration('4380h')).getHours('Europe/Berlin') == 11")  # in winter


def test_text_can_be_folded_and_matched():
    assert holds("args.s.trim().lowerAscii().matches('^drop\\\\s+é$')", trusted=False, s=" DROP  é\n")
    assert "wrong type" in why_undecided("args.s.matches('x')", s=["x"])


_PIECES = ["args", ".a", ".s", "['a']", "[0]", "has(", "size(", ")", "'", '"', "'''", "r", "\\", "//", "\n", " ", "1"]
_PIECES += ["==", "&&", "+", "!", " in ", ".all(x,", "x", "true", "?", ":", "[", "]", "{", "}", ".", "args.s=="]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(_PIECES), max_size=12).map("".join))
def test_any_text_is_turned_down_or_reads_only_what_it_says(source):
    args = {"a": {"a": [1], "s": None}, "s": "x"}
    try:
        expression = Expression(source, NAMES, trusted=True)
    except ValueError:
        return
    read = {name: value for name, value in args.items() if any(p[1:2] in ((), (name,)) for p in expression.paths)}
    assert outcome(expression, {"args": read}) == outcome(expression, {"args": args})


def outcome(expression, context, edition=EDITION):
    try:
        return {"value": expression.value(context, edition)}
    except Undecided as why:
        return {"fault": str(why)}


@pytest.mark.parametrize("edition", [1, EDITION])
def test_of_a_map_that_is_indexed_with_a_variable_only_that_entry_is_read(edition):
    def value(source, who="a", **more):
        context = {"graph": {"a": ["b"], "b": ["a"], "": []} | more, "who": who}
        return Expression(source, ("graph", "who"), trusted=True).value(context, edition)

    assert value("graph[who]", huge=[0] * 100_000) == ["b"]
    assert value("graph[who]", who="") == []
    assert value("[graph[who], size(graph)]") == [["b"], 3]
    assert value("graph[who].map(who, graph[who])") == [["a"]]
    with pytest.raises(Undecided, match="a field that it looks up is missing"):
        value("graph[who]", who="secret")


LONG = strictjson.parse(b"1.00000000000000000001")
DATA = {"price": 19.99, "qty": 3, "id": 123456789012345678901, "rows": [{"p": 0.1}, {"p": 0.2}], "m": {"b": 1, "a": 2}}


def worked_out(source, **data):
    data = data or DATA
    return Expression(source, list(data), trusted=True).value(data)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("[id][0] + 1", 123456789012345678902),
        ("[id == id + 1, string(id), int(string(id)) == id]", [False, "123456789012345678901", True]),
        ("9007199254740993 > 9007199254740992.0", True),
        ("price * qty", 59.97),
        ("int(price * 100.0)", 1999),
        ("0.1 + 0.2 == 0.3 && 1.0 / 3.0 * 3 == 1", True),
        ("sum(rows.map(row, row.p))", 0.3),
        ("[7 / 2, -7 / 2, -7 % 2, 7.0 / 2, decimal(7) / 2, decimal(7 / 2), 7.5 % 2]", [3, -3, -1, 3.5, 3.5, 3.5, 1.5]),
        ("[round(100 / qty, 2), ceil(25 / 10), floor(-25 / 10), fixed(1 / 8, 2)]", [33.33, 3, -3, "0.13"]),
        ("[round(2.675, 2), round(-2.5), roundEven(2.5), round(1250, -2), abs(-price)]", [2.68, -3, 2, 1300.0, 19.99]),
        ("[fixed(decimal('12345678901234567.89') * 3, 2), fixed(-0.001, 2)]", ["37037036703703703.67", "0.00"]),
        ("[string(price * qty), string(5.0), string(1e21), string(true)]", ["59.97", "5", "1" + "0" * 21, "true"]),
        ("[size('日本語'), size('👍'), size(bytes('日本語'))]", [3, 1, 9]),
        ("[m.map(key, key), {'a-b': 1}.`a-b`, 1.0 in [1], {1: 'a'}[1u]]", [["a", "b"], 1, True, "a"]),
        ("[[0, 1].exists(n, 1 / n == 1), [0, 1].all(n, 1 / n == 2), m.c || true]", [True, False, True]),
        ("[5 == '5', 5 in ['5'], bool('true')]", [False, False, True]),
        ("timestamp('2026-03-02T09:00:00+05:30') + duration('1h30m')", "2026-03-02T05:00:00Z"),
        ("[timestamp('2026-03-02T09:00:00+05:30').getHours(), int(timestamp(86400))]", [3, 86400]),
        ("duration('-90.5s')", "-90.5s"),
    ],
)
def test_values_are_exact_and_as_cel_specifies(source, expected):
    assert json.dumps(worked_out(source)) == json.dumps(expected)


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("decimal(10) / 3", r"round\(x, 2\)"),
        ("id / 7.1", "digits without end"),
        ("price / 0", "divided by zero"),
        ("1e300 * 1e300", "out of range"),
        ("'19.99' * qty", r"decimal\(text\) makes a number"),
        ("decimal('NaN')", "no number"),
        ("rows[0.5]", "no whole number"),
        ("duration('1h and more')", "no duration"),
        ("{'a': 1, 'a': 2}", "same key twice"),
        ("string(b'\\xff')", "not UTF-8"),
    ],
)
def test_what_cannot_be_exact_fails_and_says_why(source, fault):
    with pytest.raises(Undecided, match=fault):
        worked_out(source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("123456789012345678901 * 1.01", "124691356902469135690.01"),
        ("[x, -x, abs(-x) - 1]", "[1.00000000000000000001,-1.00000000000000000001,1e-20]"),
        ("[x == 1.0, x in [1.0], x > 1, ceil(x), max([1.0, x]) == x]", "[false,false,true,2,true]"),
        ("string(x)", '"1.00000000000000000001"'),
    ],
)
def test_a_number_that_a_double_would_round_is_the_decimal_that_it_is(source, expected):
    assert strictjson.dump(worked_out(source, x=LONG)).decode() == expected


def test_the_first_edition_reads_a_long_number_as_a_double():
    assert strictjson.dump(Expression("[x, x == 1.0]", ["x"], trusted=True).value({"x": LONG}, 1)) == b"[1.0,true]"


@pytest.mark.parametrize("source", ["x == 1", "x in [1, 2]", "x * 2 > 2", "string(x) == '1'", "ceil(x) == 1"])
def test_a_guard_cannot_decide_by_digits_that_a_tool_may_drop(source):
    with pytest.raises(Undecided, match="reads doubles"):
        Expression(source, ["x"], trusted=False, guard=True).holds({"x": LONG})


@pytest.mark.parametrize("source", ["x < 2", "decimal(x) > 1", "x == 1.00000000000000000001"])
def test_a_guard_decides_where_both_readings_agree_or_it_speaks_of_decimals(source):
    assert Expression(source, ["x"], trusted=False, guard=True).holds({"x": LONG})


_AMOUNTS = st.decimals(-(10**6), 10**6, places=3)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(_AMOUNTS, _AMOUNTS, st.integers(0, 1000))
def test_money_comes_out_as_in_pythons_decimal(price, fee, qty):
    total, cent = price * qty + fee, Decimal("0.01")
    source = "[price * qty + fee].map(total, [total, round(total, 2), roundEven(total, 2)])[0]"
    found = worked_out(source, price=float(price), fee=float(fee), qty=qty)
    expected = [total, total.quantize(cent, ROUND_HALF_UP), total.quantize(cent, ROUND_HALF_EVEN)]
    assert [Decimal(repr(number)) for number in found] == expected


@pytest.mark.parametrize(
    "source",
    [
        "args.text == 5",
        "args.text != 5",
        "!(5 == args.text)",
        "args.text in [4, 5]",
        "5 in [args.text]",
        "args.text in {5: true}",
        "[args.text] == [5]",
        "{'a': 1, 'b': args.text} == {'a': 2, 'b': 5}",
        "args.flag == 1",
        "args.flag == 'true'",
        "[args.text].exists(one, one == 5)",
        "args.text in [5, '6']",
    ],
)
def test_a_guard_cannot_compare_unlike_types(source):
    assert why_undecided(source, text="5", flag=True).startswith("it compares a ")


def test_a_guard_takes_all_numbers_for_one_type_and_may_test_for_null():
    assert holds("args.n == 5 && args.n in [5u] && args.n in {5: true} && [args.n] == [5] && args.n != null", n=5.0)
    assert holds("args.n == null && args.n != 5 && args.n in ['a', null] && !(args.n in [5])", n=None)
    assert holds("args.n in [5, '5'] && (type(args.n) == string ? args.n == '5' : args.n == 5)", n="5")


def test_how_a_caller_writes_a_number_does_not_get_it_past_a_division():
    assert holds("args.account / 100 == 5", account=599)
    assert "decimal(a) / b" in why_undecided("args.account / 100 == 5", account=599.0)
    assert holds("int(args.account) / 100 == 5 && decimal(args.account) / 100 == 5.99", account=599.0)


def test_a_fraction_of_zero_does_not_get_a_large_integer_past_a_guard():
    for source in ("args.id == 123456789012345678901", "args.id in [123456789012345678901]"):
        assert "lost digits" in why_undecided(source, id=123456789012345678901.0)
        assert not holds(source, id=123456789012345678902) and not holds(source, id=1e21)


def test_the_count_of_steps_is_the_same_every_time():
    """Stored runs replay only while it stays so. Compiling the pattern counts even when a cache spares it."""
    source = "rows.map(row, string(row.p * 1.5).matches('^0[.]1+5$'))"
    assert {Expression(source, list(DATA), trusted=True).evaluate(DATA).steps for _ in range(3)} == {535}


@pytest.mark.parametrize("source", [".args.a", "has(args, 'a')", "args.has('a')"])
def test_a_slip_that_release_0_1_0_let_into_a_stored_document_still_only_fails_when_it_is_reached(source):
    expression, context = Expression(source, NAMES, trusted=True), {"args": {"a": True}}
    assert outcome(expression, context, 1) == {"fault": "a value is not of the type that it expects"}
    assert [outcome(expression, context)["fault"]] == expression.advice


def test_the_first_edition_gives_what_release_0_1_0_gave():
    """That release's evaluator wrote the file, from seeded random expressions. The first line is their context."""
    context, *cases = map(json.loads, Path(__file__).with_name("first_edition.jsonl").read_bytes().splitlines())
    assert len(cases) > 500
    for source, expected in cases:
        found = outcome(Expression(source, list(context), trusted=True), context, 1)
        assert json.dumps(found) == json.dumps(expected), source

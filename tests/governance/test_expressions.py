"""An expression gives true, gives false or is undecided, whoever wrote it and whatever it is given."""

from datetime import UTC, datetime

import cel
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from substrate.expressions import Expression, Undecided
from substrate.rules.settings import NAMES

NOW = datetime(2026, 7, 3, 22, 30, tzinfo=UTC)  # a Friday


def holds(source, trusted=True, **args):
    return Expression(source, NAMES, trusted=trusted).holds({"args": args, "now": NOW})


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
        ("_going()", "reserved"),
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
    assert why_undecided(cubic, a=list(range(5000))) == "it takes too long"
    assert why_undecided(cubic + " || true", a=list(range(5000))) == "it takes too long"
    assert "too large" in why_undecided("args.a.exists(x, x < 0)", a=list(range(100_000)))


def test_large_values_count_only_where_they_are_read():
    large = {"text": "x" * 2**22, "rows": [[]] * 100_000, "small": 1}
    assert holds("args.o.small == 1 && has(args.o.rows) && !has(args.o.other)", trusted=False, o=large)
    assert holds("!args.text.contains('y')", **large)
    assert "too large" in why_undecided("size(" + "args.s+" * 60 + "'') > 0", trusted=False, s="x" * 10_000)
    assert "too long" in why_undecided("args.s.matches('(a|b)*a(a|b){200}c')", trusted=False, s="ab" * 50_000)
    assert "200 characters" in why_undecided("''.matches(args.p)", trusted=False, p="\\pL" * 300)


@pytest.mark.parametrize("amount", [501, 500.5, 2**63, 2**64 + 1, 1e300])
def test_numbers_compare_whatever_their_type(amount):
    assert holds("args.n > 500 && double(args.n) * 1.5 > 750", n=amount)
    assert not holds("args.n > 500", n=-amount)


def test_a_fault_names_no_value(caplog):
    faults = [
        why_undecided(source, s="hunter2", n=10**400)
        for source in ("args.s > 1", "{'a': true}[args.s]", "int(args.s) > 1", "now.getHours(args.s) > 1", "args.n > 1")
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
_PATHS = st.sampled_from(["args", "args.a", "args.a.a", "args['a']", "args.s", "args.a.s", "args.no", "args.a['no']"])
_TESTS = st.sampled_from(["has({}.a)", "size({}) > 1", "{} == 'x'", "'s' in {}", "{}.exists(k, k == 'a')"])
_SENSIBLE = st.lists(st.builds(str.format, _TESTS, _PATHS), min_size=1, max_size=3).map(" != ".join)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(_PIECES), max_size=12).map("".join) | _SENSIBLE)
def test_the_bounds_never_change_what_an_expression_means(source):
    args = {"a": {"a": [1], "s": None}, "s": "x"}
    try:
        ours = holds(source, **args)
    except ValueError:
        return
    except Undecided:
        ours = None
    try:
        theirs = cel.evaluate(source, {"args": args})
    except Exception:
        theirs = None
    assert ours == (theirs if isinstance(theirs, bool) else None)


def test_of_a_map_that_is_indexed_with_a_variable_only_that_entry_is_read():
    def value(source, who="a", **more):
        context = {"graph": {"a": ["b"], "b": ["a"], "": []} | more, "who": who}
        return Expression(source, ("graph", "who"), trusted=True).value(context)

    assert value("graph[who]", huge=[0] * 100_000) == ["b"]
    assert value("graph[who]", who="") == []
    assert value("[graph[who], size(graph)]") == [["b"], 3]
    assert value("graph[who].map(who, graph[who])") == [["a"]]
    with pytest.raises(Undecided, match="a field that it looks up is missing"):
        value("graph[who]", who="secret")

"""What expressions work out reaches the next tool exactly, and a replay agrees."""

import pytest

from tests.features.workflows.support import SHOP, run

INVOICE = """\
workflow: invoice
steps:
  net: {value: "${{ input.price * input.qty }}"}
  cents: {value: "${{ int(input.price * 100.0) }}"}
  share: {value: "${{ round(steps.net.value / 7, 2) }}"}
  half: {value: "${{ input.qty / 2 }}"}
output: ["${{ steps.net.value }}", "${{ steps.cents.value }}", "${{ steps.share.value }}", "${{ steps.half.value }}"]
"""


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(SHOP, store=new_store())


def echoed(broker, source, **input):
    text = f"steps:\n  a:\n    call: shop.echo\n    with:\n      value: ${{{{ {source} }}}}\noutput: ${{{{ steps.a.value }}}}"
    return run(broker.client(), text, **input)


def test_a_large_integer_reaches_the_tool_with_every_digit(broker):
    found = echoed(broker, "[input.ids[0], input.ids[0] + 1]", ids=[123456789012345678901]).value
    assert found == [123456789012345678901, 123456789012345678902]


def test_money_is_exact(broker):
    assert run(broker.client(), INVOICE, price=19.99, qty=3).value == [59.97, 1999, 8.57, 1]


def test_a_decimal_that_json_would_round_fails_the_step(broker):
    assert "round(x, 2)" in echoed(broker, "decimal(input.total) / 3", total=100).error.message


def test_the_size_of_a_text_counts_its_characters(broker):
    assert echoed(broker, "size(input.word)", word="日本語").value == 3


def test_a_long_loop_ends_the_same_way_in_the_run_and_in_its_replay(broker):
    rows = [{"price": 0.1} for _ in range(5000)]
    assert echoed(broker, "sum(input.rows.map(row, row.price * 3))", rows=rows).value == 1500
    endless = echoed(broker, "input.rows.map(row, size(input.rows + input.rows))", rows=rows)
    assert "more than 2,000,000 steps, which is the limit" in endless.error.message


def test_check_points_to_rounding_by_line(serve):
    broker = serve(start=False)
    (broker.folder / "w.yaml").write_text(INVOICE)
    verdict, *advice = broker.run("workflow", "check", "w.yaml", "--offline").stdout.splitlines()
    assert "no fault" in verdict
    assert [line.split(": ")[:2] for line in advice] == [
        ["w.yaml:3", "steps.net.value"],
        ["w.yaml:4", "steps.cents.value"],
        ["w.yaml:6", "steps.half.value"],
    ]
    assert "round(a * b, 2)" in advice[0] and "round(x)" in advice[1] and "round(a / b, 2)" in advice[2]

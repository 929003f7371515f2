"""`substrate audit log --follow` and `--csv`."""

import asyncio
import csv
import io
import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import asyncpg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from substrate import SubstrateError
from substrate.cli.audit.log import write_csv
from tests import nursery
from tests.cli.world import NASTY, SHOWN, is_inert
from tests.harness import PATIENCE, ROOT, eventually

CONFIG = {"functions": {"lab": ROOT / "tests" / "lab.py"}}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


class Follower:
    def __init__(self, broker, folder, args, stdout):
        self.out, self.err = folder / "out", folder / "err"
        with Path(os.devnull).open() as stdin, stdout or self.out.open("w") as out, self.err.open("w") as err:
            command = ["audit", "log", "--follow", *args]
            self.process = nursery.launch(command, env=broker.env, stdin=stdin, stdout=out, stderr=err)

    def ids(self, last):
        eventually(lambda: last in (text := self.out.read_text()) and text.endswith("\n"))
        return [json.loads(line)["id"] for line in self.out.read_text().splitlines()]


@pytest.fixture
def follow(tmp_path):
    with ExitStack() as stack:

        def start(broker, *args, stdout=None):
            follower = Follower(broker, tmp_path, args, stdout)
            stack.callback(follower.process.kill)
            eventually(lambda: "Waiting for calls" in follower.err.read_text())
            return follower

        yield start


def test_following_shows_the_latest_and_then_what_matches_until_ctrl_c(broker, follow):
    ann = broker.enrol("ann", "lab.*")
    old = [ann.call("lab.echo").id for _ in range(3)]
    broker.admin("audit_checkpoint")
    follower = follow(broker, "--json", "-n", "2", "--agent", "ann", "--tool", "lab.e*", "--state", "succeeded")
    broker.client().call("lab.echo")
    ann.call("lab.order", {"lines": []})
    ann.call("lab.echo", {"no": 1}, check=False)
    new = ann.call("lab.echo").id
    assert follower.ids(new) == [*old[1:], new]
    follower.process.send_signal(signal.SIGINT)
    assert follower.process.wait(PATIENCE) == 0
    assert follower.err.read_text() == "Waiting for calls. Ctrl-C stops.\n"


def test_calls_that_end_while_it_starts_are_each_shown_once(broker, follow):
    busy = broker.enrol("busy", "lab.*")
    with ThreadPoolExecutor(8) as pool:
        made = pool.map(lambda _: busy.call("lab.echo").id, range(700))
        follower = follow(broker, "--json", "--agent", "busy", "--since", "1h")
        ids = [*made, busy.call("lab.echo").id]
    assert sorted(follower.ids(ids[-1])) == sorted(ids)


def test_following_outlasts_a_restart_and_a_crash(serve, new_store, follow):
    broker = serve(CONFIG, store=new_store())
    follower, ids = follow(broker, "--json"), []
    for end in (broker.stop, broker.kill):
        ids.append(broker.client().call("lab.echo").id)
        end()
        broker.start()
    ids.append(broker.client().call("lab.echo").id)
    assert follower.ids(ids[-1]) == ids


def test_an_entry_that_commits_after_a_later_one_is_not_missed(serve, postgres, follow):
    broker = serve(CONFIG, store=postgres.new_store())
    follower, client = follow(serve(beside=broker), "--json"), broker.client()
    first = client.call("lab.echo").id
    late = """INSERT INTO ledger (id, kind, time, signature, payload)
              VALUES ('late', 'receipt', '', '', '{"id":"late"}')"""

    async def overtaken():
        connection = await asyncpg.connect(broker.store)
        async with connection.transaction():
            await connection.execute(late)
            follower.ids(second := client.call("lab.echo").id)
        await connection.close()
        return second

    second, third = asyncio.run(overtaken()), client.call("lab.echo").id
    assert follower.ids(third) == [first, second, "late", third]


def test_a_closed_pipe_ends_it_quietly(broker, follow):
    reading, writing = os.pipe()
    follower = follow(broker, "-n", "0", stdout=os.fdopen(writing, "w"))
    os.close(reading)
    broker.client().call("lab.echo")
    assert follower.process.wait(PATIENCE) == 0
    assert follower.err.read_text() == "Waiting for calls. Ctrl-C stops.\n"


def test_the_tool_waits_at_the_end_and_is_woken_by_a_seal(broker):
    end = broker.admin("audit_checkpoint")["size"]
    began = time.monotonic()
    assert broker.admin("audit_follow", cursor=end, wait=0.3) == {"entries": [], "next": end}
    assert time.monotonic() - began >= 0.29
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(broker.admin, "audit_follow", cursor=end, wait=50)
        made = broker.client().call("lab.echo")
        waiting.result(PATIENCE)
    assert [entry["id"] for entry in broker.admin("audit_follow", cursor=end)["entries"]] == [made.id]
    with pytest.raises(SubstrateError, match="cut short"):
        broker.admin("audit_follow", cursor=end + 100)


def test_options_that_contradict_each_other_are_refused(broker):
    for options in (["-f", "--until", "1h"], ["-f", "--id", "x"], ["--csv", "--json"], ["-n", "0"]):
        assert "BAD_USAGE" in broker.run("audit", "log", *options, status=2).stderr


def test_an_agents_text_stays_text_in_every_form_and_in_the_brokers_log(broker, follow):
    made = broker.enrol("rude").call(NASTY, check=False)
    follower = follow(broker, "--agent", "rude")
    eventually(lambda: made.id in follower.out.read_text())
    table, sheet = (broker.run("audit", "log", "--agent", "rude", *form).stdout for form in ([], ["--csv"]))
    for text in (follower.out.read_text(), table, sheet.replace(r"\u003b", ";"), broker.log):
        assert is_inert(text) and SHOWN in text
    assert is_inert(broker.run("audit", "log", "--agent", "rude", "--json").stdout)


def entries_in(sheet):
    for row in csv.DictReader(io.StringIO(sheet)):
        more, position = json.loads(row.pop("more")), row.pop("position")
        yield {name: cell for name, cell in row.items() if cell} | {"position": json.loads(position or "null")} | more


def test_csv_says_all_that_json_does(broker):
    broker.client().call('=HYPERLINK("x","y")', check=False)
    broker.admin("audit_checkpoint")
    sheet, lines = (broker.run("audit", "log", "--notes", form).stdout for form in ("--csv", "--json"))
    assert '''"'=HYPERLINK(""x"",""y"")"''' in sheet
    assert list(entries_in(sheet)) == [*map(json.loads, lines.splitlines())]


@given(st.text("=+-@'\",; \t\r\n\\\x00\uff1da1") | st.text() | st.none() | st.integers())
def test_no_cell_is_a_formula_or_breaks_its_row_and_none_is_lost(value):
    entry, output = {"position": 0, "tool": value, "other": value}, io.StringIO()
    write_csv([entry], output)
    _, line = output.getvalue().splitlines()
    assert ";" not in line
    assert all(not cell or cell[0] in "'{" or cell[0].isalnum() for cell in next(csv.reader([line])))
    assert list(entries_in(output.getvalue())) == [entry]

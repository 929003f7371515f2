"""Conversations of release 0.1.0 keep its rules. It wrote the files in `release_0_1_0`, on its stored home."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import substrate
from tests.release.homes import broker_on, throw_away_key

STORED = Path(__file__).with_name("release_0_1_0")
HOME = Path(__file__).parents[2] / "release/released/0.1.0/home"
BROKER = throw_away_key("broker").did


@pytest.mark.parametrize(
    ("name", "state", "cause"),
    [
        ("chat", "stuck", "no_progress"),
        ("drafts_alike", "drafting", "no_progress"),
        ("one_side_repeats", "reviewing", "no_progress"),
        ("silent_reviewer", "abandoned", "deadline"),
        ("pipeline", "finished", "move"),
    ],
)
def test_a_transcript_that_would_end_otherwise_today_still_verifies(name, state, cause):
    verified = substrate.verify_transcript(json.loads((STORED / f"{name}.json").read_text("utf-8")), BROKER)
    assert (verified.replayed, verified.state, verified.outcome["cause"]) == (True, state, cause)


def test_a_transcript_that_recorded_a_long_number_as_a_double_still_verifies():
    transcript = json.loads((STORED / "long_number.json").read_text("utf-8"))
    last = json.loads(transcript["entries"][-1]["entry"], parse_float=str)
    assert "1.123456789012345678901" in last["call"]["body"]
    assert last["event"]["body"]["sum"] == "1.1234567890123457"
    assert substrate.verify_transcript(transcript, BROKER).replayed


def test_an_open_conversation_ends_by_the_rules_that_it_began_under(tmp_path):
    """Its guard and its result count the bytes of a text, and ada has repeated herself once but for punctuation."""
    tables = json.loads((STORED / "open_rows.json").read_text("utf-8"))
    with closing(broker_on(HOME, tmp_path)) as broker:
        with closing(sqlite3.connect(broker.home / "substrate.db")) as db, db:
            for table, rows in tables.items():
                for row in rows:
                    values = [one["blob"].encode() if isinstance(one, dict) else one for one in row]
                    db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", values)
        talk = broker.start().client("ada").conversations.join(tables["conversations"][0][0])
        outcome = talk.move("say", "\u65e5\u672c\u8a9e?")
        assert (outcome.state, outcome.cause, outcome.result) == ("stuck", "no_progress", 10)
        assert substrate.verify_transcript(talk.transcript(), broker.did).replayed

"""A home that an earlier release wrote opens whole, and all that was under way in it goes on."""

import json
import time
from contextlib import closing
from types import SimpleNamespace

import pytest

import substrate
from tests.adapters.didcomm.peers import Peers
from tests.adapters.didcomm.support import PING, PONG, TEXT
from tests.harness import PATIENCE, eventually
from tests.release.homes import ask_a2a, broker_on
from tests.release.releases import RELEASES, freeze

SECONDS_LATER = {"a minute later": 60, "thirty years later": 30 * 365 * 86400}
_SHIFT_THE_CLOCK = """
import time, types, grpc.aio._utils
grpc.aio._utils.time = types.SimpleNamespace(time=time.time)
_ns = time.time_ns
time.time_ns = lambda: _ns() + {seconds} * 10**9
time.time = lambda: time.time_ns() / 1e9
"""


UNRELEASED = pytest.param(None, marks=pytest.mark.slow)


@pytest.fixture(scope="module", params=[*RELEASES, UNRELEASED], ids=lambda path: path.name if path else "unreleased")
def release(request, tmp_path_factory):
    """With one that is written now, so that the next release's can be."""
    if request.param is None:
        freeze(folder := tmp_path_factory.mktemp("release") / "unreleased")
    return request.param or folder


@pytest.fixture(scope="module")
def facts(release):
    return json.loads((release / "facts.json").read_text())


@pytest.fixture(scope="module", params=[*SECONDS_LATER, pytest.param("on postgres", marks=pytest.mark.postgres)])
def occasion(request):
    return request.param


@pytest.fixture(scope="module")
def broker(request, release, facts, occasion, tmp_path_factory):
    """PostgreSQL has a clock of its own, so there it is today."""
    folder = tmp_path_factory.mktemp("stored")
    with pytest.MonkeyPatch.context() as patch:
        if occasion in SECONDS_LATER:
            seconds, ns = facts["made"] + SECONDS_LATER[occasion] - int(time.time()), time.time_ns
            (folder / "sitecustomize.py").write_text(_SHIFT_THE_CLOCK.format(seconds=seconds))
            # gRPC holds a deadline against the machine's own clock, here and in each command that a test runs.
            patch.setattr("grpc.aio._utils.time", SimpleNamespace(time=time.time))
            patch.setattr(time, "time_ns", lambda: ns() + seconds * 10**9)
            patch.setattr(time, "time", lambda: time.time_ns() / 1e9)
            broker = broker_on(release / "home", folder, env={"PYTHONPATH": str(folder)})
        else:
            broker = broker_on(release / "home", folder, store=request.getfixturevalue("postgres").new_store())
            broker.run("store", "copy", broker.store)
        with closing(broker):
            broker.start().admin("status", wait=True)
            assert broker.admin("store_prune")["faults"] == []
            operator = broker.client()
            broker.first_answers = [operator.call(tool, arguments).value for tool, arguments, _ in facts["answers"]]
            yield broker
            assert "Traceback" not in broker.log


def as_far_as(old, new):
    """`new` without the fields that it has gained."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: as_far_as(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(as_far_as, old, new))
    return new


def refusal(client, tool, arguments=None, **options):
    with pytest.raises(substrate.SubstrateError) as refused:
        client.call(tool, arguments, **options)
    return refused.value.reason


def test_every_question_has_the_answer_that_it_had(broker, facts):
    assert broker.did == facts["did"]
    for (tool, _, before), now in zip(facts["answers"], broker.first_answers, strict=True):
        assert (tool, as_far_as(before, now)) == (tool, before)


def test_credentials_and_rights_hold_as_they_did(broker, facts):
    tokens, price = facts["throw_away_tokens"], ("shop.price", {"item": "ab"})
    for client in (broker.client(token=tokens["live"]), broker.client("bob"), broker.client("declared")):
        assert client.call(*price).value == 2
    assert refusal(broker.client(token=tokens["revoked"]), *price) == "REVOKED"
    assert [refusal(broker.client(name), *price) for name in ("gone", "resting", "sam")] == [
        "REVOKED",
        "PAUSED",
        "NOT_ALLOWED",
    ]


def test_a_receipt_verifies_and_a_call_that_a_crash_cut_off_is_unknown(broker, facts):
    ada = broker.client("ada")
    assert ada.wait(facts["calls"]["succeeded"]).verify(facts["did"])["state"] == "succeeded"
    assert substrate.Receipt.from_json(facts["old_receipt"]).verify(facts["did"], handovers=ada.handovers())
    assert ada.wait(facts["cut_off"], check=False).state == "unknown"


def test_a_held_call_runs_once_it_is_approved(broker, facts):
    broker.admin("approve", id=facts["calls"]["held"])
    assert broker.client("ada").wait(facts["calls"]["held"]).value == "refunded 7"


def test_what_was_spent_still_counts(broker):
    assert refusal(broker.client("ada"), "shop.quote") in ("BUDGET_SPENT", "OVER_BUDGET")


def test_mail_arrives_in_order_and_a_dead_letter_can_be_revived(broker):
    bob = broker.client("bob")
    waiting = bob.receive(mailbox="bob")
    assert [(one.body, one.sender, one.signed) for one in waiting] == [
        ("first", "ada", True),
        ({"second": 2**60}, "ada", True),
    ]
    broker.run("mail", "requeue", "--all")
    broker.client("ada").publish("news.later", "published later")
    assert sorted(one.body for one in bob.receive()) == ["published", "published later", "spoilt"]


def test_memory_goes_on_from_its_versions(broker, facts):
    memory = broker.client("ada").memory
    entry = memory.get("team/plan")
    assert (entry.value, memory.get("team/scrap")) == ({"final": True}, None)
    assert memory.put("team/plan", "revised", version=entry.version) > facts["lease"] > entry.version


def test_a_deposited_grant_serves_and_a_revoked_one_does_not(broker, facts):
    carol = broker.client("carol")
    assert carol.call("shop.price", {"item": "abc"}).value == 3
    assert refusal(carol, "shop.fail", grants=facts["revoked_grant"]) == "NOT_ALLOWED"


def test_a_conversation_ends_and_its_whole_transcript_verifies(broker, facts):
    talk = broker.client("bob").conversations.join(facts["conversation"])
    assert talk.move("accept").result == {"price": 12}
    assert substrate.verify_transcript(talk.transcript(), facts["did"])


def test_a_waiting_run_ends_and_replays(broker, facts):
    ada = broker.client("ada")
    ada.call("substrate.workflow_signal", {"id": facts["run"], "name": "go", "value": "barrel"})
    broker.client("bea").conversations.join(facts["deal"]).move("accept")
    assert ada.wait(facts["run"]).value == [3, 5, 6]
    assert broker.admin("workflow_replay", id=facts["run"])["divergence"] is None


def test_pins_hold_and_a_disabled_provider_stays_so(broker):
    operator = broker.client()
    (change,) = broker.json("pins")
    pinned = next(tool for tool in operator.tools() if tool["name"] == "notes.fickle")
    broker.run("pins", "accept", "notes.fickle")
    accepted = next(tool for tool in operator.tools() if tool["name"] == "notes.fickle")
    assert pinned["description"] != accepted["description"]
    assert f'+  "description": "{accepted["description"]}"' in change["difference"]
    assert (operator.call("notes.fickle").text, broker.provider("spare")["state"]) == ("noted", "disabled")


def test_an_a2a_task_is_found_in_its_context(broker, facts):
    token, task = facts["throw_away_tokens"]["live"], facts["task"]
    assert as_far_as(task, ask_a2a(broker, token, "GetTask", {"id": task["id"]})) == task
    assert [one["id"] for one in ask_a2a(broker, token, "ListTasks", {"contextId": "errands"})["tasks"]] == [task["id"]]


def test_the_vault_has_the_didcomm_keys_and_the_mediator_its_peer(broker, facts):
    with Peers() as peers:
        sent = peers.new().send(facts["phone"], TEXT, {"content": "for the phone"}, url=f"{broker.http}/didcomm")
    assert sent.status == 202

    eventually(lambda: [box for box in broker.admin("mailbox_list")["mailboxes"] if box["mailbox"] == "phone"])
    assert [one.sender for one in broker.client("carol").receive(wait=PATIENCE)] == ["phone"]


def test_what_lasts_only_for_days_is_there_until_then(broker, facts, occasion):
    ada, fresh = broker.client("ada"), occasion == "a minute later"
    again = ada.call("shop.price", {"item": "naïve ☕"}, idempotency_key="once")
    lease = broker.client().call("substrate.memory_acquire", {"key": "team/lock"}, check=False)
    with Peers() as peers:
        invitation = (peer := peers.new()).accept(facts["throw_away_invitation"])
        reply = peer.send(
            invitation["from"], PING, {}, pthid=invitation["id"], return_route="all", url=f"{broker.http}/didcomm"
        )
    lasted = [
        again.id == facts["calls"]["succeeded"],
        lease.error is not None,
        (reply.message or {}).get("type") == PONG,
    ]
    if occasion in SECONDS_LATER:  # otherwise it depends on today's date
        assert lasted == [fresh] * 3


def test_the_ledger_still_begins_with_its_checkpoint(broker, facts, tmp_path):
    (saved := tmp_path / "checkpoint").write_text(facts["checkpoint"]["checkpoint"])
    broker.admin("token_create", name="ada")
    assert broker.admin("audit_checkpoint")["size"] > facts["checkpoint"]["size"]
    assert "intact" in broker.run("audit", "verify", "--checkpoint", saved).stdout

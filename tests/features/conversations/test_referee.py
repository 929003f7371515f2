"""The referee, through a real broker."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import substrate
from tests.features.conversations.support import Player, write
from tests.harness import eventually

pytestmark = pytest.mark.slow

JUDGED = """
protocol: judged
roles: {worker: 1}
start: working
max_moves: 5
states:
  working:
    deadline: {after: 10m, to: failed}
    moves:
      report: {by: worker, schema: {type: string}, to: judging}
      done: {by: worker, evidence: lab.run_tests, when: evidence.value.passed, hint: The tests must pass., to: finished}
      tested: {by: worker, evidence: lab.run_tests, optional: true, times: 3}
  judging:
    deadline: {after: 10m, to: failed}
    judge:
      call: lab.on_topic
      with: {goal: goal, text: last.report.body}
      to: [{when: verdict.ok, to: finished}, asking]
  asking:
    deadline: {after: 10m, to: failed}
    escalate: {ask: "Is this on topic?", with: {text: last.report.body}, approved: finished, denied: working}
  finished: {end: success}
  failed: {end: failure}
"""
CROWDED = """
protocol: crowded
roles: {chair: 1, floor: 1}
start: opening
states:
  opening:
    deadline: {after: 10m, to: closed}
    moves: {open: {by: chair, to: offering}}
  offering:
    deadline: {after: 10m, to: closed}
    moves:
      offer: {by: floor, optional: true, times: 100}
      rest: {by: floor, to: choosing}
  choosing:
    deadline: {after: 10m, to: closed}
    moves: {choose: {by: chair, to: closed}}
  closed: {end: success}
"""
DRAFT = {"text": "A first draft."}


def config(folder):
    return {
        "protocols": [write(folder, "judged", JUDGED), write(folder, "crowded", CROWDED)],
        "functions": {"lab": Path(__file__).with_name("judges.py")},
        "agents": {"referee": {"allow": ["lab.on_topic"]}},
    }


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store, tmp_path_factory):
    return serve_for_module(config(tmp_path_factory.mktemp("protocols")), store=new_store())


@pytest.fixture
def author(broker):
    return Player(broker, "author", "lab.run_tests")


@pytest.fixture
def reviewers(broker):
    return [Player(broker, "reviewer") for _ in range(3)]


def held_for(broker, text):
    return eventually(lambda: [one for one in broker.admin("approvals")["approvals"] if text in str(one["arguments"])])[
        0
    ]


def test_a_review_is_played_from_briefs_alone(author, reviewers):
    id = author.open("review", {"author": author, "reviewer": reviewers}, goal="A haiku")
    brief = author.turn()
    assert (brief["id"], brief["goal"], brief["role"], 0 < brief["seconds_left"] <= 1800) == (
        id,
        "A haiku",
        "author",
        True,
    )
    assert [(move["move"], move["schema"]["required"]) for move in brief["moves"]] == [("submit", ["text"])]
    assert reviewers[0].ask("wait", wait=0)["brief"] is None

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(reviewers[0].turn)
        author.move(id, "submit", DRAFT, turn=brief["turn"])
    assert waiting.result()["history"] == [{"turn": 1, "by": author.name, "move": "submit", "body": DRAFT}]
    assert "outcome" not in reviewers[0].move(id, "accept")
    outcome = reviewers[1].move(id, "accept")["outcome"]
    assert (outcome["end"], outcome["result"]) == ("success", DRAFT) and author.outcome(id) == outcome


def test_each_refusal_says_what_the_agent_may_do_now(broker, author, reviewers):
    id = author.open("review", {"author": author, "reviewer": reviewers})
    early, swapped = reviewers[0].refused(id, "accept"), author.refused(id, "accept")
    misshapen, unknown = author.refused(id, "submit", {"txt": 1}), author.refused(id, "publish")
    assert [one.reason for one in (early, swapped, misshapen, unknown)] == [
        "OUT_OF_TURN",
        "WRONG_ROLE",
        "BAD_MOVE",
        "BAD_MOVE",
    ]
    assert author.name in early.message and early.details["moves"] == []
    assert "/text" in misshapen.message and "you may now make: submit" in swapped.message
    assert swapped.details["moves"] == author.brief(id)["moves"]
    assert author.refused(id, "submit", DRAFT, turn=7).reason == "OUT_OF_TURN"
    assert Player(broker, "outsider").refused(id, "submit", DRAFT).reason == "NOT_FOUND"

    author.move(id, "submit", DRAFT)
    reviewers[0].move(id, "accept")
    assert "made your move" in reviewers[0].refused(id, "accept").message


def test_simultaneous_moves_get_one_order(broker, author):
    reviewers = [Player(broker, "reviewer") for _ in range(5)]
    id = author.open("review", {"author": author, "reviewer": reviewers})
    author.move(id, "submit", DRAFT)
    with ThreadPoolExecutor(5) as pool:
        calls = [
            *pool.map(
                lambda one: one.client.call("substrate.conversation_move", {"id": id, "move": "accept"}, check=False),
                reviewers,
            )
        ]
    assert sorted(call.state for call in calls) == ["refused"] * 2 + ["succeeded"] * 3
    assert len(author.brief(id)["history"]) == 4


def test_a_deadline_names_who_was_awaited(author, reviewers):
    id = author.open("review", {"author": author, "reviewer": reviewers}, deadlines={"reviewing": "2s"})
    author.move(id, "submit", DRAFT)
    reviewers[1].move(id, "accept")
    outcome = author.outcome(id)
    assert (outcome["cause"], outcome["awaited"]) == ("deadline", [reviewers[0].name, reviewers[2].name])


def test_when_both_sides_say_just_the_same_again_the_loop_ends(author, reviewers):
    id = author.open("review", {"author": author, "reviewer": reviewers[0]})
    states = []
    for _ in range(3):
        author.move(id, "submit", DRAFT)
        states.append(reviewers[0].move(id, "revise", {"comment": "No."}))
    assert [one.get("outcome", {}).get("cause") for one in states] == [None, None, "no_progress"]


@pytest.mark.parametrize(
    ("drafts", "comments"),
    [
        (["lets eat grandma", "Lets eat Grandma", "Lets eat, Grandma."], ["Capitals.", "A comma.", "An apostrophe."]),
        (["x = 1", "x != 1", "x == 1", "x = 1;"], ["No."] * 4),
        (["Draft 1", "Draft 2", "Draft 3"], ["Tests still fail."] * 3),
        (["The same."] * 4, ["Why?", "But why?", "Say why.", "Once more?"]),
        (["Fault 1", "Fault 2", "Fault 3"], ["Fault 2", "Fault 3", "Fault 1"]),
    ],
    ids=["punctuation", "operators", "one comment", "one draft", "the other's words"],
)
def test_a_review_goes_on_while_either_side_says_anything_new(broker, author, drafts, comments):
    reviewer = Player(broker, "reviewer")
    id = author.open("review", {"author": author, "reviewer": reviewer})
    for draft, comment in zip(drafts, comments, strict=True):
        author.move(id, "submit", {"text": draft})
        assert reviewer.move(id, "revise", {"comment": comment})["state"] == "drafting"
    author.move(id, "submit", {"text": drafts[-1]})
    assert reviewer.move(id, "accept")["outcome"]["result"] == {"text": drafts[-1]}


def test_a_majority_sends_a_draft_back_without_the_silent_reviewer_whose_comment_may_follow(broker, author, reviewers):
    first, second, slow = reviewers
    id = author.open("review", {"author": author, "reviewer": reviewers})
    turn = author.move(id, "submit", DRAFT)["turn"]
    assert first.move(id, "revise", {"comment": "Shorter."})["state"] == "reviewing"
    assert second.move(id, "revise", {"comment": "Plainer."})["state"] == "drafting"
    assert first.refused(id, "revise", {"comment": "And again."}, turn=turn).reason == "OUT_OF_TURN"
    assert slow.move(id, "revise", {"comment": "Kinder."}, turn=turn)["state"] == "drafting"
    assert [line["body"].get("comment") for line in author.turn(id)["history"][1:]] == [
        "Shorter.",
        "Plainer.",
        "Kinder.",
    ]
    author.move(id, "submit", {"text": "A second draft."})
    assert slow.refused(id, "accept", turn=turn).reason == "OUT_OF_TURN"
    first.move(id, "accept")
    assert second.move(id, "accept")["outcome"]["result"] == {"text": "A second draft."}
    assert substrate.verify_transcript(author.client.conversations.join(id).transcript(), broker.did).replayed


def test_a_move_that_names_no_turn_counts_only_in_the_one_that_its_mover_was_told_of(author, reviewers):
    first, second, slow = reviewers
    id = author.open("review", {"author": author, "reviewer": reviewers})

    def send_back(comment):
        for reviewer in (first, second):
            reviewer.move(id, "revise", {"comment": comment})

    author.move(id, "submit", DRAFT)
    assert slow.turn(id)["history"][-1]["body"] == DRAFT
    send_back("Shorter.")
    assert slow.move(id, "revise", {"comment": "Kinder."})["state"] == "drafting"

    author.move(id, "submit", {"text": "The draft that it reads."})
    slow.turn(id)
    send_back("Plainer.")
    author.move(id, "submit", {"text": "A draft that it has not seen."})
    first.move(id, "accept")
    for _ in range(2):
        refusal = slow.refused(id, "accept")
        assert refusal.reason == "OUT_OF_TURN" and "told of turn 4" in refusal.message
    assert slow.turn(id)["turn"] == 6
    assert slow.move(id, "accept")["outcome"]["state"] == "accepted"


def test_a_brief_has_all_of_the_turn_that_its_reader_must_answer(broker, author):
    floor = Player(broker, "floor")
    id = author.open("crowded", {"chair": author, "floor": floor})
    author.move(id, "open")
    for number in range(52):
        floor.move(id, "offer", number)
    floor.move(id, "rest")
    brief = author.turn(id)
    assert [line["body"] for line in brief["history"]] == [*range(52), None] and brief["earlier"]
    assert [len(one["history"]) for one in (author.turn(id, history=3), floor.brief(id))] == [3, 50]


def test_evidence_is_the_movers_own_fresh_successful_call_and_is_good_once(broker, author):
    stale, other = author.client.call("lab.run_tests"), broker.client().call("lab.run_tests")
    id = author.open("judged", {"worker": author})
    failed = author.client.call("lab.run_tests", {"crash": True}, check=False)
    for cited in (None, stale.id, other.id, failed.id, id):
        assert author.refused(id, "done", evidence=cited).reason == "NO_EVIDENCE"
    used = author.client.call("lab.run_tests")
    author.move(id, "tested")
    assert [author.refused(id, "done", evidence=cited).reason for cited in (None, used.id)] == ["NO_EVIDENCE"] * 2
    author.client.call("lab.run_tests", {"passing": False})
    assert "The tests must pass." in author.refused(id, "done").message
    good = author.client.call("lab.run_tests")
    assert author.move(id, "done")["outcome"]["end"] == "success"
    assert author.brief(id)["history"][-1]["evidence"] == {"id": good.id, "tool": "lab.run_tests"}


@pytest.mark.parametrize(
    ("text", "end", "cause"), [("the budget", "success", "judge"), ("crash", "failure", "judge_failed")]
)
def test_a_judge_decides_and_one_that_fails_lets_nothing_through(author, text, end, cause):
    id = author.open("judged", {"worker": author}, goal="budget")
    author.move(id, "report", text)
    assert (author.outcome(id)["end"], author.outcome(id)["cause"]) == (end, cause)


def test_a_person_who_takes_no_part_decides_an_escalation(broker):
    worker = Player(broker, "worker", "admin.approve")
    id = worker.open("judged", {"worker": worker}, goal="budget")
    worker.move(id, "report", f"cats, says {worker.name}")
    broker.run("deny", held_for(broker, f"cats, says {worker.name}")["id"])
    worker.turn(id)
    worker.move(id, "report", f"dogs, says {worker.name}")
    held = held_for(broker, f"dogs, says {worker.name}")
    assert worker.client.call("admin.approve", {"id": held["id"]}, check=False).error.reason == "NOT_ALLOWED"
    broker.run("approve", held["id"])
    assert worker.outcome(id)["cause"] == "approved"


def test_a_question_that_nobody_waits_for_is_withdrawn(broker, author, reviewers):
    id = author.open("judged", {"worker": reviewers[0]}, goal="budget")
    reviewers[0].move(id, "report", author.name)
    held_for(broker, author.name)
    assert (
        reviewers[0].client.call("substrate.conversation_cancel", {"id": id}, check=False).error.reason == "NOT_ALLOWED"
    )
    assert author.ask("cancel", id=id)["outcome"]["cause"] == "cancelled"
    eventually(lambda: author.name not in str(broker.admin("approvals")))


def test_asking_a_person_at_will_and_the_brokers_keys_are_not_for_everyone(author):
    assert author.client.call("substrate.approval", {"question": "?"}, check=False).error.reason == "NOT_ALLOWED"
    taken = author.client.call("lab.run_tests", idempotency_key="broker/conversation/x/1", check=False)
    assert taken.error.reason == "IDEMPOTENCY_CONFLICT"


def test_private_moves_stay_private_in_briefs_and_transcripts(broker, author):
    a, b, c = nodes = [Player(broker, "node") for _ in range(3)]
    graph = {a.name: [b.name], b.name: [a.name, c.name], c.name: [b.name]}
    id = author.open("rounds", {"node": nodes}, input={"graph": graph, "rounds": 1})

    def shown(player):
        return json.dumps([player.brief(id), player.ask("transcript", id=id)["entries"]])

    a.move(id, "say", "secret-of-a")
    assert ["secret-of-a" in shown(one) for one in (a, b, c, author)] == [True, False, False, False]
    b.move(id, "say", "of b")
    c.move(id, "say", "of c")
    assert ["secret-of-a" in shown(one) for one in (a, b, c, author)] == [True, True, False, False]
    assert a.brief(id)["facts"] == {"rounds": 1, "neighbours": [b.name]} and "graph" not in json.dumps(
        a.ask("transcript", id=id)["entries"]
    )
    for node in nodes:
        node.move(id, "answer", f"answer of {node.name}")
    assert len(author.outcome(id)["result"]) == 3 and a.outcome(id)["result"] is None
    assert "secret-of-a" in json.dumps(broker.admin("conversation_get", id=id))


def test_a_conversation_keeps_its_version_and_its_deadline_across_a_crash(serve, new_store, tmp_path):
    broker = serve(config(tmp_path), store=new_store())
    worker = Player(broker, "worker")
    old, timed = (
        worker.open("judged", {"worker": worker}, goal="budget"),
        worker.open("judged", {"worker": worker}, deadlines={"*": "3s"}),
    )
    broker.kill()
    write(tmp_path, "judged", JUDGED.replace("report", "tell"))
    broker.start()
    worker.client = broker.client(worker.name)
    assert worker.refused(worker.open("judged", {"worker": worker}), "report", "x").reason == "BAD_MOVE"
    worker.move(old, "report", "budget")
    assert (worker.outcome(old)["end"], worker.outcome(timed)["awaited"]) == ("success", [worker.name])
    broker.run("audit", "verify")


def test_another_node_fires_the_deadline_of_one_that_died(serve, postgres):
    here = serve(store=postgres.new_store())
    there, author, reviewer = serve(beside=here), Player(here, "author"), Player(here, "reviewer")
    id = author.open("review", {"author": author, "reviewer": reviewer}, deadlines={"reviewing": "2s"})
    reviewer.client = there.client(reviewer.name)
    author.move(id, "submit", DRAFT)
    here.kill()
    assert reviewer.outcome(id)["awaited"] == [reviewer.name]

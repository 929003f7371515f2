"""A backup holds runs that have since gone on. None of them makes a call again without a person's word."""

from types import SimpleNamespace

import pytest

from tests.features.workflows.casting import act, begin, nested, outcome
from tests.features.workflows.support import SHOP, Log, finish, reaches
from tests.harness import eventually

WAIT = {"signal": "go"}


def go(broker, id):
    broker.client().call("substrate.workflow_signal", {"id": id, "name": "go"})


def fork(broker, id, **more):
    return broker.client().call("admin.workflow_fork", {"id": id, "step": "job", **more}, wait=False).id


def restore(broker, backup, *statements):
    broker.stop()
    for old in broker.home.glob("substrate.db*"):
        old.unlink()
    broker.run("store", "restore", backup)
    for statement in statements:
        broker.sql(statement)
    broker.start().admin("store_reopen")


def is_asked_about(broker, id, step):
    return reaches(broker.client(), id, step, "unknown")["attempts"][-1]["reason"] == "RESTORED"


@pytest.fixture(scope="module")
def past(serve_for_module, tmp_path_factory):
    """Each run has its own log. All of them had their effects between the backup and the restore."""
    broker, backup = serve_for_module(SHOP), tmp_path_factory.mktemp("backup") / "saved.db"
    logs = {name: Log(tmp_path_factory.mktemp(name)) for name in ("open", "failed", "owing", "outer", "harmless")}
    operator, after = broker.client(), {"needs": "wait"}
    book = act(logs["open"], "book", undo=True)
    ids = {
        "open": begin(operator, act(logs["open"], "pay") | after, book=book, wait=WAIT | {"needs": "book"}),
        "harmless": begin(operator, act(logs["harmless"], "set") | after | {"call": "shop.redo"}, wait=WAIT),
        "outer": begin(operator, nested(wait=WAIT, pay=act(logs["outer"], "pay") | after)),
        "failed": outcome(operator, act(logs["failed"], "pay", fails=1)).id,
        "owing": outcome(
            operator, {"needs": "pay", "value": 1, "success": "false"}, pay=act(logs["owing"], "pay", undo={"fails": 1})
        ).id,
    }
    [inner] = eventually(lambda: broker.sql("SELECT id FROM runs WHERE workflow = 'inner'"))
    ids["inner"] = inner[0]
    waiting = [ids[name] for name in ("open", "harmless", "inner")]
    for id in waiting:
        reaches(operator, id, "wait")
    broker.run("store", "backup", backup)

    for id in waiting:
        go(broker, id)
    broker.admin("workflow_undo", id=ids["owing"])
    reaches(operator, ids["owing"], "pay/undo-step", "succeeded")
    assert {finish(operator, id).state for id in (*waiting, ids["outer"], fork(broker, ids["failed"]))} == {"succeeded"}
    restore(broker, backup)
    return SimpleNamespace(broker=broker, ids=ids, logs=logs)


def test_a_run_that_is_cancelled_asks_before_its_undo_and_so_does_its_fork(past):
    broker, id, log = past.broker, past.ids["open"], past.logs["open"]
    broker.client().call("admin.call_cancel", {"id": id}, wait=False)
    assert is_asked_about(broker, id, "book/undo-step")
    broker.admin("workflow_resolve", id=id, step="book/undo-step", outcome="failed")
    error = finish(broker.client(), id).error
    assert error.details["restored"] and "MAY HAVE RUN" in error.message
    go_on = fork(broker, id)
    reaches(broker.client(), go_on, "wait")
    go(broker, go_on)
    assert is_asked_about(broker, go_on, "job") and log.lines == ["book", "pay"]


def test_a_run_that_had_failed_may_have_been_forked_since(past):
    broker, id, log = past.broker, past.ids["failed"], past.logs["failed"]
    first = fork(broker, id)
    assert is_asked_about(broker, first, "job")
    broker.admin("workflow_resolve", id=first, step="job", outcome="failed")
    assert finish(broker.client(), first).state == "failed"
    assert is_asked_about(broker, fork(broker, first), "job") and log.lines == ["pay", "pay"]
    assert finish(broker.client(), fork(broker, id, again=True)).value["count"] == 3


def test_an_undo_that_was_left_may_have_been_called_since(past):
    past.broker.admin("workflow_undo", id=past.ids["owing"])
    assert is_asked_about(past.broker, past.ids["owing"], "pay/undo-step")
    assert past.logs["owing"].lines == ["pay", "unpay", "unpay"]


def test_a_called_workflow_asks_too_and_its_caller_goes_on(past):
    broker, inner = past.broker, past.ids["inner"]
    go(broker, inner)
    assert is_asked_about(broker, inner, "pay")
    broker.admin("workflow_resolve", id=inner, step="pay", outcome="succeeded", value="found")
    assert finish(broker.client(), past.ids["outer"]).value["pay"] == "found" and past.logs["outer"].lines == ["pay"]


def test_an_idempotent_step_needs_nobodys_word(past):
    go(past.broker, past.ids["harmless"])
    assert finish(past.broker.client(), past.ids["harmless"]).state == "succeeded"


def test_a_persons_word_does_not_outlast_another_restore(serve, log, tmp_path):
    broker = serve(SHOP)
    pay = act(log, "pay", fails=1) | {"needs": "wait", "retry": {"times": 1, "backoff": "1h", "longest": "1h"}}
    reaches(broker.client(), id := begin(broker.client(), pay, wait=WAIT), "wait")
    broker.run("store", "backup", tmp_path / "first.db")
    restore(broker, tmp_path / "first.db")
    go(broker, id)
    assert is_asked_about(broker, id, "job")
    broker.admin("workflow_resolve", id=id, step="job", outcome="retry")
    eventually(lambda: reaches(broker.client(), id, "job")["attempts"][-1].get("state") == "failed")
    broker.run("store", "backup", tmp_path / "second.db")
    restore(broker, tmp_path / "second.db", "UPDATE queue SET due_ms = 0 WHERE name = 'run-timers'")  # an hour later
    assert is_asked_about(broker, id, "job") and log.lines == ["pay"]

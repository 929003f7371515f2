"""The pure parts, on histories small enough to read: one that is sound, and each way to spoil it."""

import pytest

from tests.chaos import soak, syscalls
from tests.chaos.checker import judge


def event(what, /, at=1, **facts):
    return {"is": what, "at": at, **facts}


def answer(name, state="succeeded", id=None, **facts):
    return event("answer", **{"name": name, "id": id or name, "state": state, "reason": None, "value": None} | facts)


def request(name, tool, state="succeeded", **arguments):
    asked = event("asked", name=name, tool=tool, arguments=arguments)
    return [asked, answer(name, state), event("receipt", id=name, tool=tool, state=state)]


def effect(name, tool="do"):
    return event("effect", name=name, tool=tool)


SOUND = [
    event("plan", work=["call"], faults=["kill_broker"], budget=1, steps=[]),
    event("did", work="call"),
    event("struck", fault="kill_broker", state="unknown"),
    *request("call", "shared.do"),
    effect("call"),
    *request("lost", "shared.do", "unknown"),
    *request("paid", "shared.pay0"),
    effect("paid", "pay0"),
    event("budget", tool="pay0", used=1),
    *request("denied", "shared.guarded", "refused", forbidden=True),
    *request("denial", "admin.deny", id="denied"),
    *request("letter", "substrate.send"),
    event("delivered", name="letter", id="letter", began=0),
    event("delivered", name="letter", id="letter", began=1, at=3),
    event("acknowledged", id="letter", at=2),
    *request("put", "substrate.memory_put", key="k", value=1),
    event("read", key="k", count=0, began=0.5, at=2),
    event("read", key="k", count=1, began=2),
    *request("open", "substrate.conversation_open"),
    event("transcript", id="open", calls=["open"], fault=None),
    event("replay", id="run", divergence=None),
    event("surveyed"),
    event("verified", status=0, said=""),
    event("processes", left=[]),
]

ADDED = {
    "nothing_is_lost": {
        "which the ledger does not have": [answer("call", "running", id="other")],
        "the ledger says unknown": [answer("lost")],
        "may have run it": [effect("a"), effect("b")],
        "had no effect": request("idle", "own.do"),
        "undo-step was said to be done": [event("undone", name="run", steps=["first"])],
        "another call's result": [answer("call", value="PAID")],
        "never delivered": request("second", "substrate.send"),
        "after its acknowledgement": [event("delivered", name="letter", id="letter", began=4)],
        "an update was lost": request("rival", "substrate.memory_put", key="k", value=1),
        "was read as 0": [event("read", key="k", count=0, began=2)],
        "waited again": request("again", "admin.deny", id="denied"),
        "nobody approved it": [effect("denied", "guarded")],
        "in no transcript": request("move", "substrate.conversation_move"),
    },
    "nothing_happens_twice": {
        "its effect 2 times": [effect("call")],
        "given to 2 calls": [answer("call", "unknown", id="lost")],
        "all the same": [*request("no", "shared.do", "refused"), effect("no")],
        "stored more than once": [event("delivered", name="letter", id="twin", began=0)],
    },
    "no_budget_is_overspent": {
        "ran 2 times": [effect("more", "pay0")],
        "was charged 2": [event("budget", tool="pay1", used=2)],
        "charged only 0": [event("budget", tool="pay1", used=0), effect("free", "pay1")],
    },
    "everything_ends": {
        "not ended": [event("unfinished", what="a run")],
        "Time ran out": [event("stalled", what="settling")],
        "never told": request("slow", "saga.run", "running"),
    },
    "the_ledger_verifies": {
        "audit verify": [event("verified", status=1, said="")],
        "transcript": [event("transcript", id="x", calls=[], fault="altered")],
        "replay": [event("replay", id="x", divergence="differs")],
    },
    "no_process_is_left": {"Still running": [event("processes", left=["server"])]},
    "nothing_crashes": {
        "a traceback": [event("surprise", what="a traceback")],
        "internal error": [answer("lost", "unknown", reason="INTERNAL")],
    },
    "all_was_tried": {"missed": [event("struck", fault="kill_server", state="succeeded")]},
}


def test_a_sound_history_passes_and_every_invariant_has_a_case_here():
    assert judge(SOUND) == {invariant: [] for invariant in ADDED}


@pytest.mark.parametrize(("invariant", "says"), [(name, says) for name, cases in ADDED.items() for says in cases])
def test_a_breach_is_named(invariant, says):
    assert says in " ".join(judge(SOUND + ADDED[invariant][says])[invariant])


@pytest.mark.parametrize("missing", ["did", "struck", "effect", "receipt", "surveyed", "verified", "processes"])
def test_a_run_that_left_something_out_does_not_pass(missing):
    assert judge([one for one in SOUND if one["is"] != missing])["all_was_tried"]


def sizes(megabytes=lambda at: 100, descriptors=lambda at: 20, count=100):
    sample = {"node": 0, "threads": 5}
    return [event("size", at, megabytes=megabytes(at), descriptors=descriptors(at), **sample) for at in range(count)]


def test_a_size_is_flat_despite_warming_up_and_spikes_but_not_with_a_steady_rise():
    assert not list(soak.size_is_flat(sizes(lambda at: 80 + min(at, 25), lambda at: 20 + 50 * (at % 7 == 0))))
    assert "megabytes" in next(soak.size_is_flat(sizes(megabytes=lambda at: 100 + at / 10)))
    assert "descriptors" in next(soak.size_is_flat(sizes(descriptors=lambda at: 20 + at // 5)))
    assert "too few" in next(soak.size_is_flat(sizes(count=5)))


def escaped(data):
    return "".join(f"\\x{byte:02x}" for byte in data)


WAL = f"3<{escaped(b'/substrate.db-wal')}>"
LINES = {
    "page": f'2 pwrite64({WAL}, "{escaped(b"..marker..")}", 10, 56) = 10',
    "commit": f'2 pwrite64({WAL}, "{escaped(bytes(7) + b"x" + bytes(16))}", 24, 32) = 24',
    "sync": f"2 fdatasync({WAL}) = 0",
    "failed": f"2 fdatasync({WAL}) = -1 EIO (Input/output error)",
    "begin": f"2 fdatasync({WAL} <unfinished ...>",
    "end": "2 <... fdatasync resumed>) = 0",
    "send": f'1 writev(4<{escaped(b"pipe:[1]")}>, ["{escaped(b"mar")}", "{escaped(b"ker")}"], 2) = 6',
}


@pytest.mark.parametrize(
    ("trace", "order"),
    [
        ("page commit sync send", "synced"),
        ("commit page begin end send", "synced"),
        ("page commit begin send end", "sent before it was synced"),
        ("page commit send sync", "sent before it was synced"),
        ("page sync commit send", "sent before it was synced"),
        ("page commit failed send", "sent before it was synced"),
        ("sync send page commit sync", "sent before it was written"),
        ("page commit sync", "never sent"),
    ],
)
def test_only_a_sync_that_ends_between_the_commit_and_the_sending_counts(trace, order):
    assert syscalls.order_of(syscalls.parse("\n".join(map(LINES.get, trace.split()))), b"marker") == order

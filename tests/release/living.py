"""Uses every feature in a new home, and keeps that home with a note of what a later version must find in it."""

import json
import shutil
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import patch

import apsw
from typer.testing import CliRunner

import substrate
from substrate.cli.commands import app
from tests.adapters.didcomm.peers import Peers
from tests.adapters.didcomm.support import LOOPBACK, PING, PONG, TEXT, address
from tests.harness import PATIENCE, ROOT, Broker, eventually
from tests.release.homes import AGENTS, ask_a2a, broker_on, throw_away_key

SEED = Path(__file__).with_name("seed")
NINETY_YEARS = 32850 * 86400
MEDIATION = "https://didcomm.org/coordinate-mediation/3.0"
# Their rows last only while something is in progress, or need a server of another kind.
MAY_BE_EMPTY = {
    *("agent_subjects", "commissions", "conversation_evidence", "last_restore", "online", "pinned_agents"),
    *("a2a_turns", "didcomm_lanes", "didcomm_outbox", "didcomm_requests", "limit_overruns", "limit_reservations"),
}
_SCRUBS = [
    "UPDATE config_loads SET host = 'host', path = '/home/substrate.yaml'",
    "UPDATE policy SET folder = '/home'",
    "UPDATE nodes SET host = 'host'",
]


def make_home(target):
    """Writes `home/` and `facts.json`."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        broker = broker_on(SEED, Path(scratch) / "ours", key="first broker")
        stack.callback(broker.close)
        facts = _under_the_first_key(broker, Path(scratch) / "theirs")
        broker.start().admin("status", wait=True)
        for live in (_agents, _calls, _mail, _memory, _grants, _coordination, _outsiders):
            facts |= live(broker)
        facts |= {"did": broker.did, "answers": _answers(broker, facts), "checkpoint": broker.admin("audit_checkpoint")}
        facts |= {"made": int(time.time()), "cut_off": _crash(broker)}

        left_out = shutil.ignore_patterns("keys", "broker.*", "mcp.sock", "substrate.db*", "__pycache__")
        shutil.copytree(broker.home, target / "home", ignore=left_out)
        _keep_store(broker.home / "substrate.db", target / "home" / "substrate.db")
        (target / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
        _check_impersonal(target, [scratch, ROOT, sys.prefix, sys.base_prefix, f"{Path.home()}/"])


def _under_the_first_key(broker, folder):
    """Pins, a pairing and a webhook. The config that is kept allows no loopback address, so none is dialled again."""
    kept = broker.config.read_text()
    reachable = kept.replace("public_url: http://127.0.0.1:1", f"outgoing: {json.dumps(LOOPBACK['outgoing'])}")
    broker.configure(reachable.replace("WORDING: second", "WORDING: first"))
    with closing(Broker(folder, LOOPBACK | {"functions": {"depot": SEED / "shop.py"}})) as other:
        broker.start().admin("status", wait=True)
        url = other.start().run("didcomm", "invite", "ours", "--provides", "--allow", "depot.price").stdout
        broker.run("didcomm", "accept", "partner", url.strip(), "--allow", "shop.price")
        with broker.client() as ours, other.client() as theirs:
            eventually(lambda: "partner.depot.price" in [tool["name"] for tool in ours.tools()])
            eventually(lambda: "ours.shop.price" in [tool["name"] for tool in theirs.tools()])
            theirs.call("ours.shop.price", {"item": "crate"})
            far = ours.call("partner.depot.price", {"item": "crate"})
            ours.call("notes.fickle")
            ended = ours.call("shop.price", {"item": "crate"})
        token = broker.admin("token_create", name="operator", label="throw-away")
        webhook = {"taskId": ended.id, "url": "http://127.0.0.1:1/never-told", "token": "throw-away"}
        ask_a2a(broker, token["token"], "CreateTaskPushNotificationConfig", webhook)
        broker.admin("token_revoke", id=token["id"])
        broker.stop()
    broker.configure(kept)
    rotate = ["key", "rotate-broker", "--home", str(broker.home), "--store", str(broker.home / "substrate.db")]
    with patch.object(substrate.Key, "generate", lambda: throw_away_key("broker")):
        assert CliRunner().invoke(app, rotate).exit_code == 0
    return {"far_call": far.id, "old_receipt": far.receipt.to_json()}


def _agents(broker):
    rights = {
        "ada": ["shop.*", "ship.*", "substrate.*"],
        "maker": ["substrate.provide"],
        "resting": ["shop.price"],
    }
    broker.admin("group_allow", name="buyers", allow=["shop.price"])
    for name in AGENTS[2:]:
        did = throw_away_key("bob before" if name == "bob" else name).did
        broker.admin("agent_add", name=name, did=did, allow=rights.get(name, []), groups=["buyers"] * (name == "bob"))
    broker.admin("agent_rotate", name="bob", did=throw_away_key("bob").did)
    broker.admin("agent_allow", name="bob", allow=["substrate.subscribe"])
    broker.admin("agent_revoke", name="gone")
    broker.admin("agent_pause", name="resting")
    broker.admin("provider_disable", name="spare")
    live, revoked = (broker.admin("token_create", name="ada", label="throw-away") for _ in range(2))
    broker.admin("token_revoke", id=revoked["id"])
    broker.client().call("substrate.console_link")

    def polish(text: str) -> str:
        return text

    ready = []
    with ThreadPoolExecutor(1) as pool, broker.client("maker") as maker:
        pool.submit(maker.provide, [polish], on_ready=ready.append)
        eventually(lambda: ready)
    operator = broker.client()
    eventually(lambda: operator.call("substrate.directory", {"name": "maker", "online": False}).value["agents"])
    return {"throw_away_tokens": {"live": live["token"], "revoked": revoked["token"]}}


def _calls(broker):
    ada = broker.client("ada")
    for _ in range(2):
        ada.call("shop.quote")
    calls = {
        "succeeded": ada.call("shop.price", {"item": "naïve ☕"}, idempotency_key="once"),
        "failed": ada.call("shop.fail", check=False),
        "refused": ada.call("admin.reload", check=False),
        "held": ada.call("shop.refund", {"amount": 7}, wait=False),
    }
    assert [call.state for call in calls.values()] == list(calls)
    return {"calls": {state: call.id for state, call in calls.items()}}


def _mail(broker):
    ada, bob = broker.client("ada"), broker.client("bob")
    ada.send("bob", "spoilt")
    bob.receive(1, wait=PATIENCE)[0].nack(dead=True)
    ada.send("bob", "first")
    ada.send("bob", {"second": 2**60})
    bob.subscribe("news.*")
    ada.publish("news.today", "published")
    return {}


def _memory(broker):
    memory = broker.client("ada").memory
    memory.put("team/plan", {"final": True}, version=memory.put("team/plan", "draft"))
    memory.delete("team/scrap", version=memory.put("team/scrap", 1))
    lease = broker.client("ada").call("substrate.memory_acquire", {"key": "team/lock", "ttl": 3600})
    return {"lease": lease.value["token"]}


def _grants(broker):
    ada, carol, holder = throw_away_key("ada"), broker.client("carol"), throw_away_key("carol").did
    live, revoked = (
        substrate.Grant.issue(ada, holder, [tool], broker=broker.did, ttl=NINETY_YEARS, budget="5.00")
        for tool in ("shop.price", "shop.fail")
    )
    carol.call("substrate.grant_accept", {"grant": live.text})
    broker.client("ada").call("substrate.grant_revoke", {"grant": revoked.text})
    return {"revoked_grant": revoked.text}


def _coordination(broker):
    ada, sam = broker.client("ada"), broker.client("sam")
    talk = ada.conversations.open("haggle", {"seller": "ada", "buyer": "bob"})
    talk.move("offer", {"price": 12})
    run = ada.call("ship.run", {"item": "box"}, wait=False)
    turn = sam.conversations.next_turn(PATIENCE)
    turn.move("offer", {"price": 5})
    return {"conversation": talk.id, "run": run.id, "deal": turn.conversation.id}


def _outsiders(broker):
    token = broker.admin("token_create", name="ada", label="throw-away")["token"]
    parts = [{"data": {"skill": "price", "arguments": {"item": "tin"}}}]
    message = {"messageId": "m", "role": "ROLE_USER", "contextId": "errands", "parts": parts}
    task = ask_a2a(broker, token, "SendMessage", {"message": message})["task"]

    door, ours = f"{broker.http}/didcomm", address(broker)
    with Peers() as peers:
        phone = peers.new(mediator=ours)
        rights = ["substrate.didcomm_mediate", "substrate.send:phone", "substrate.send:carol"]
        invitation = phone.accept(broker.admin("didcomm_invite", name="phone", allow=rights)["url"])
        assert phone.ask(ours, PING, {}, pthid=invitation["id"], url=door)["type"] == PONG
        updates = [{"recipient_did": phone.did, "action": "add"}]
        phone.ask(ours, f"{MEDIATION}/recipient-update", {"updates": updates}, url=door)
        assert phone.send(address(broker, "carol"), TEXT, {"content": "from afar"}, url=door).status == 202
        stranger = peers.new(mediator=ours)
        stranger.ask(ours, f"{MEDIATION}/mediate-request", {}, url=door)
        updates = [{"recipient_did": stranger.did, "action": "add"}]
        stranger.ask(ours, f"{MEDIATION}/recipient-update", {"updates": updates}, url=door)
        assert phone.send(stranger.did, TEXT, {"content": "for a stranger"}, url=door).status == 202
    invited = broker.admin("didcomm_invite", name="latecomer")["url"]
    return {"task": task, "phone": phone.did, "throw_away_invitation": invited}


def _answers(broker, facts):
    """Questions whose answers may gain fields, and must lose none."""
    listings = "agent_list group_list token_list approvals mailbox_list dead_list grant_list pins didcomm_peers"
    questions = [(f"admin.{tool}", {}) for tool in f"{listings} conversation_list workflow_list".split()]
    questions += [("admin.call_get", {"id": id}) for id in facts["calls"].values()]
    questions += [
        ("admin.config_get", {"version": 1}),
        ("admin.conversation_get", {"id": facts["conversation"]}),
        ("admin.workflow_get", {"id": facts["run"], "values": True}),
        ("admin.usage", {"agent": "ada", "tool": "shop.quote", "since": "2020-01-01"}),
        ("substrate.didcomm_address", {"agent": "carol"}),
        ("substrate.didcomm_receipt", {"id": facts["far_call"]}),
        ("substrate.directory", {"name": "maker"}),
        ("substrate.handovers", {}),
        ("substrate.memory_list", {"prefix": "team/"}),
        ("substrate.memory_history", {"key": "team/plan"}),
    ]
    operator = broker.client()
    return [[tool, arguments, _lasting(operator.call(tool, arguments).value)] for tool, arguments in questions]


def _lasting(answer):
    """Without what changes with the clock or the machine, and without prose."""
    if isinstance(answer, dict):
        passing = ("seconds_left", "until", "invitations", "host", "path", "trouble", "instructions", "difference")
        return {key: _lasting(value) for key, value in answer.items() if key not in passing}
    return list(map(_lasting, answer)) if isinstance(answer, list) else answer


def _crash(broker):
    ada = broker.client("ada", reconnect=0)
    call = ada.call("shop.linger", wait=False)
    next(ada.watch(call.id))
    broker.kill()
    return call.id


def _keep_store(source, target):
    with closing(apsw.Connection(str(source))) as store:
        for statement in _SCRUBS:
            store.execute(statement)
        tables = [name for (name,) in store.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        empty = {name for name in tables if not store.execute(f"SELECT 1 FROM {name} LIMIT 1").fetchall()}
        assert empty <= MAY_BE_EMPTY, f"Nothing here fills {empty - MAY_BE_EMPTY}. Use it, or name it in MAY_BE_EMPTY."
        store.execute("PRAGMA page_size = 1024")  # most tables have a row or two
        store.execute("VACUUM INTO ?", (str(target),))


def _check_impersonal(target, paths):
    host = socket.gethostname()
    telling = [*map(str, paths), *([host] if len(host) > 9 else [])]  # a short name may be a mere word
    for file in filter(Path.is_file, [target / "facts.json", *(target / "home").rglob("*")]):
        found = [text for text in telling if text.encode() in file.read_bytes()]
        assert not found, f"{file.name} names {found}. Add a statement to _SCRUBS."

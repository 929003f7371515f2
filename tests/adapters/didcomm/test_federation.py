"""Two real brokers, paired."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import substrate
from tests.adapters.didcomm.support import LOOPBACK, address, fixed_port, invited
from tests.adapters.didcomm.tools import providing, text
from tests.adapters.mcp.door.callers import Modern
from tests.features.connected.support import providing as serving
from tests.harness import PATIENCE, eventually
from tests.raw import LAB

PAIR = "urn:substrate:didcomm/federation/1.0/pair"
CONFIG = LAB | LOOPBACK | {"chain_depth": 5, "rules": [{"name": "review", "tools": ["lab.order"], "then": "hold"}]}
RIGHTS = ["lab.*", "substrate.send", "substrate.provide"]


def pair(north, south):
    url = north.admin("didcomm_invite", name="south", allow=RIGHTS)["url"]
    return south.admin("didcomm_accept", name="north", url=url, allow=RIGHTS)


def states(broker):
    return {agent["name"]: agent["state"] for agent in broker.admin("agent_list")["agents"]}


@pytest.fixture(scope="module")
def both(serve_for_module, postgres):
    north, south = serve_for_module(CONFIG, store=None), serve_for_module(CONFIG, store=postgres.new_store())
    pair(north, south)
    nora, sam = north.enrol("nora", "south.*", "substrate.send"), south.enrol("sam", "north.*", "substrate.send")
    return SimpleNamespace(north=north, south=south, nora=nora, sam=sam)


def test_each_side_calls_the_other_and_keeps_its_receipt(both):
    for client, here, there, far, near in [
        (both.nora, both.north, both.south, "south", "north"),
        (both.sam, both.south, both.north, "north", "south"),
    ]:
        call = client.call(f"{far}.lab.echo", {"value": [2**60, "é"]})
        ours = call.verify(here.did)
        theirs = substrate.Receipt.from_json(ours["remote"]["receipt"]).verify(there.did)
        assert (call.value, theirs["agent"], theirs["tool"]) == ([2**60, "é"], near, "lab.echo")
        header = json.loads(there.admin("call_get", id=theirs["id"])["header"])
        assert header["meta"]["substrate/caller"] == ours["agent"]


def test_unrelated_calls_that_cross_are_not_taken_for_one_chain(both, tmp_path):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(both.nora.call, "south.lab.until", {"gate": str(tmp_path / "gate")}, timeout=PATIENCE)
        eventually(lambda: both.south.admin("call_list")["calls"])
        remote = both.sam.call("north.lab.echo", {"value": "x" * 900_000}).receipt.claims["remote"]
        (tmp_path / "gate").touch()
    assert waiting.result().state == "succeeded"
    claims = substrate.Receipt.from_json(remote["receipt"]).claims
    assert (claims["depth"], claims.get("cause")) == (1, None)


def test_the_remote_receipt_verifies_offline_with_its_result(both, tmp_path):
    call = both.nora.call("south.lab.echo", {"value": "paid"})
    saved = both.north.run("didcomm", "receipt", call.id, "--as", "nora").stdout
    file = tmp_path / "receipt.json"
    verify = "audit", "verify", "--alone", "--receipt", file, "--did", both.south.did
    file.write_text(saved)
    assert "genuine" in both.north.run(*verify).stdout
    file.write_text(saved.replace("paid", "owed"))
    assert "BAD_RECEIPT" in both.north.run(*verify, status=1).stderr
    assert both.north.enrol("nosy").call("substrate.didcomm_receipt", {"id": call.id}, check=False).error


def test_an_mcp_client_calls_a_far_tool_by_the_name_that_it_is_listed_under(both):
    both.nora.call("south.lab.echo")
    client = Modern(f"{both.north.http}/mcp", both.north.admin("token_create", name="nora")["token"])
    [name] = [tool["name"] for tool in client.request("tools/list")["tools"] if "echo" in tool["name"]]
    assert name.startswith("south__lab_echo_")
    assert client.call(name, {"value": "hi"})["content"][0]["text"] == "hi"


def test_mail_and_its_replies_cross_in_one_thread(both):
    sent = both.nora.send("sam@south", {"order": 7})
    [letter] = both.sam.receive(max=1, wait=PATIENCE)
    assert (letter.sender, letter.body) == ("nora@north", {"order": 7})
    answer = letter.reply("done")
    [reply] = both.nora.receive(max=1, wait=PATIENCE)
    assert (reply.sender, reply.body, reply.reply_to) == ("sam@south", "done", sent.id)
    reply.reply("thanks")
    assert both.sam.receive(max=1, wait=PATIENCE)[0].reply_to == answer.id


def test_mail_that_the_far_side_refused_arrives_when_it_is_requeued(both):
    sent = both.north.enrol("greeter", "substrate.send").send("newcomer@south", "welcome")
    eventually(lambda: both.north.admin("dead_list", mailbox="south")["letters"])
    newcomer, refused_at = both.south.enrol("newcomer"), int(time.time())
    eventually(lambda: int(time.time()) > refused_at)  # `created_time` counts whole seconds
    both.north.run("mail", "requeue", sent.id, "--mailbox", "south")
    assert [letter.body for letter in newcomer.receive(max=1, wait=10)] == ["welcome"]


def test_mail_to_the_far_broker_itself_comes_back_with_advice(both):
    writer = both.north.enrol("writer", "substrate.send")
    sent = writer.send("south", "anyone there?")
    [bounce] = writer.receive(max=1, wait=10)
    assert bounce.reply_to == sent.id
    assert "AGENT@" in bounce.body["body"]["args"][0]


@pytest.mark.parametrize(("verdict", "state"), [("approve", "succeeded"), ("deny", "refused")])
def test_a_call_that_is_held_at_the_far_side_waits_for_the_verdict(both, verdict, state):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(both.nora.call, "south.lab.order", {"lines": []}, timeout=2, check=False)
        [held] = eventually(
            lambda: [call for call in both.south.admin("call_list")["calls"] if call["state"] == "held"]
        )
        with pytest.raises(TimeoutError):  # the caller's own clock has stopped
            waiting.result(2.5)
        both.south.run(verdict, held["id"])
        call = waiting.result(PATIENCE)
    assert (call.state, call.verify(both.north.did)["remote"]["id"]) == (state, held["id"])


def test_a_cancel_reaches_the_far_tool(both, tmp_path):
    with ThreadPoolExecutor() as pool:
        pool.submit(both.nora.call, "south.lab.until", {"gate": str(tmp_path / "gate")}, timeout=PATIENCE, check=False)
        [far] = eventually(lambda: both.south.admin("call_list")["calls"])
        both.north.admin("call_cancel", id=both.north.admin("call_list", agent="nora")["calls"][0]["id"])
    assert eventually(lambda: both.south.admin("call_get", id=far["id"])["error"])["reason"] == "CANCELLED"


def test_a_loop_between_two_brokers_ends(both):
    def bouncing(client, onward):
        @substrate.tool
        def bounce() -> str:
            call = client.call(onward, check=False)
            return f"+{call.text}" if call.state == "succeeded" else call.error.message

        return bounce

    ping, pong = (
        both.north.enrol("ping", "substrate.provide", "south.*"),
        both.south.enrol("pong", "substrate.provide", "north.*"),
    )
    both.north.admin("agent_allow", name="south", allow=["ping.*"])
    both.south.admin("agent_allow", name="north", allow=["pong.*"])
    with serving(ping, bouncing(ping, "south.pong.bounce")), serving(pong, bouncing(pong, "north.ping.bounce")):
        assert "chain_depth" in both.nora.call("south.pong.bounce").text


def test_exporting_everything_leaves_out_other_peers_and_the_built_ins(both, peers):
    north = both.north
    third = providing(north, peers, {"ok": lambda call: text("ok")})
    assert "lab.*" not in north.json("didcomm", "export", "south", "lab.*", "--remove")["exports"]
    assert both.sam.call("north.lab.echo", check=False).state == "refused"
    assert "other peers" in north.run("didcomm", "export", "south", "*.ok", status=2).stderr

    exports = north.json("didcomm", "export", "south", "*")["exports"]

    assert "lab.*" in exports
    assert not {f"{third.name}.*", "south.*", "admin.*", "substrate.*", "*"} & set(exports)
    assert both.sam.call("north.lab.echo", {"value": 1}).value == 1


def test_an_answer_from_a_paired_broker_is_withheld_unless_its_receipt_verifies(both, peers):
    genuine = both.south.client().call("lab.echo", {"value": 1})
    borrowed = {
        name: value for name, value in genuine.to_json().items() if name in ("id", "state", "result", "receipt", "salt")
    }
    peer = providing(both.north, peers, {"bare": lambda call: text("ok"), "lab.echo": lambda call: borrowed})
    peer.ask(address(both.north), PAIR, {"broker": both.south.did})
    for tool in ["bare", "lab.echo"]:
        call = both.north.client().call(f"{peer.name}.{tool}", check=False)
        assert (call.error.reason, call.result) == ("BAD_RECEIPT", None)


def test_an_ordinary_peer_is_unpaired_too_and_an_agent_is_not(both, peers):
    peer = invited(both.north, peers.new())
    assert both.north.admin("didcomm_unpair", name=peer.name)["untold"] is None
    assert states(both.north)[peer.name] == "removed"
    assert "not a peer" in both.north.run("didcomm", "unpair", "nora", status=1).stderr
    assert both.nora.call("substrate.didcomm_leave", check=False).error.reason == "NOT_FOUND"
    assert states(both.north)["nora"] == "active"


def test_a_failed_pairing_leaves_nothing_and_a_parted_pair_can_meet_again(serve):
    north, south = serve(CONFIG), serve(LAB, store=None)
    url = north.run("didcomm", "invite", "south", "--provides", "--allow", "lab.*").stdout
    assert "not an invitation" in south.run("didcomm", "accept", "north", url[:90], status=1).stderr
    assert "other one" in north.run("didcomm", "accept", "north", url, status=1).stderr
    assert "outgoing.allow" in south.run("didcomm", "accept", "north", "-", input=url, status=1).stderr
    assert "north" not in states(south)

    south.configure(CONFIG)
    south.admin("reload")
    south.run("didcomm", "accept", "north", "-", input=url)
    assert south.client().call("north.lab.echo", {"value": 1}).value == 1
    assert not [body for (body,) in south.sql("SELECT body FROM calls") if b"_oob" in (body or b"")]

    assert south.admin("didcomm_unpair", name="north")["untold"] is None
    assert eventually(lambda: states(north)["south"] == states(south)["north"] == "removed")
    assert south.client().call("north.lab.echo", check=False).error.reason == "NOT_ALLOWED"
    assert "used or withdrawn" in south.run("didcomm", "accept", "north", url, status=1).stderr
    pair(north, south)
    assert north.client().call("south.lab.echo", {"value": 2}).value == 2


def test_a_held_call_outlasts_a_crash_of_the_far_broker(serve):
    north, south = serve(CONFIG, args=fixed_port()), serve(CONFIG)
    pair(north, south)
    with ThreadPoolExecutor() as pool:
        heard = []
        waiting = pool.submit(south.client().call, "north.lab.order", {"lines": []}, on_event=heard.append)
        assert "holds the call" in eventually(lambda: heard)[0].data["message"]
        north.kill()
        north.start().run("approve", north.admin("call_list")["calls"][0]["id"])
        assert waiting.result(PATIENCE).value == 0


def test_a_pair_outlasts_a_new_key_and_a_new_address(serve):
    north, south = serve(CONFIG, args=fixed_port()), serve(CONFIG)
    pair(north, south)
    south.stop()
    south.run("key", "rotate-broker", *(["--store", south.store] if south.store else []))
    south.start()
    assert south.client().call("north.lab.echo", {"value": 1}).value == 1

    south.run("didcomm", "moved", "north")

    call = eventually(
        lambda: (call := north.client().call("south.lab.echo", check=False)).state == "succeeded" and call
    )
    assert call.receipt.claims["remote"]["broker"] == south.did
    assert north.sql("SELECT broker FROM didcomm_pairs") == [(south.did,)]
    assert south.client().call("north.lab.echo", {"value": 2}).value == 2

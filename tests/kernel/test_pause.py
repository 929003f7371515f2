"""A paused agent can do nothing, and loses nothing."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import substrate
from tests.adapters.mcp.upstream.support import unruly
from tests.harness import PATIENCE, ROOT, eventually

CONFIG = {
    "functions": {"lab": ROOT / "tests" / "lab.py"},
    "mcpServers": {"own": unruly()},
    "agents": {"declared": {"allow": ["lab.*"]}},
    "rules": [{"name": "review", "tools": "lab.mark", "then": "hold"}],
}


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(CONFIG, store=new_store())


@pytest.fixture(scope="module")
def other_node(serve_for_module, broker):
    return serve_for_module(beside=broker) if broker.store else broker


@pytest.fixture
def name(broker):
    broker.enrol(name := f"agent-{uuid.uuid4().hex[:8]}", "*")
    return name


def refusal(client):
    with pytest.raises(substrate.SubstrateError) as raised:
        client.call("lab.echo")
    return raised.value


def test_no_credential_works_on_any_node_until_resume(broker, other_node, name):
    token = broker.admin("token_create", name=name)["token"]
    clients = [broker.client(name), other_node.client(name), other_node.client(token=token)]
    assert all(client.call("lab.echo").state == "succeeded" for client in clients)
    assert broker.admin("agent_pause", name=name)["changed"]
    assert [(error.reason, error.retryable) for error in map(refusal, clients)] == [("PAUSED", True)] * 3
    broker.admin("agent_resume", name=name)
    for client in clients:
        eventually(lambda client=client: works(client))


def test_a_paused_agents_key_can_be_rotated(broker, name):
    broker.admin("agent_pause", name=name)
    broker.run("agent", "rotate", name)
    broker.admin("agent_resume", name=name)
    assert broker.client(name).call("lab.echo").state == "succeeded"


def works(client):
    try:
        return client.call("lab.echo")
    except substrate.SubstrateError as error:
        assert error.reason == "PAUSED"  # its old stream was still ending
        return None


def test_its_streams_end_and_its_running_calls_are_cancelled_but_its_server_lives_on(
    broker, other_node, name, tmp_path
):
    client, heard = other_node.client(name), []
    client.call("own.echo", check=False)
    pids = other_node.provider("own")["pids"]
    running = client.call("lab.until", {"gate": str(tmp_path / "never")}, wait=False)
    with ThreadPoolExecutor() as pool:
        listening = pool.submit(client.call, "substrate.listen", on_event=heard.append)
        eventually(lambda: heard)
        broker.admin("agent_pause", name=name)
        assert listening.exception(PATIENCE).reason == "PAUSED"
    error = eventually(lambda: broker.admin("call_get", id=running.id)["error"])
    assert error["reason"] == "CANCELLED" and "paused" in error["message"]
    broker.admin("agent_resume", name=name)
    other_node.client(name).call("own.echo", check=False)
    assert pids and other_node.provider("own")["pids"] == pids


def test_an_approved_call_waits_for_resume(broker, name, tmp_path):
    broker.enrol(witness := f"{name}-witness", "*")
    held, passing = (
        broker.client(who).call("lab.mark", {"path": str(tmp_path / who)}, wait=False) for who in (name, witness)
    )
    broker.admin("agent_pause", name=name)
    for call in (held, passing):
        broker.admin("approve", id=call.id)
    broker.client(witness).wait(passing.id)
    assert broker.admin("call_get", id=held.id)["state"] == "held"
    broker.admin("agent_resume", name=name)
    broker.client(name).wait(held.id)
    assert (tmp_path / name).read_text() == "x\n"


def test_mail_waits_for_it(broker, name):
    broker.admin("agent_pause", name=name)
    broker.client().call("substrate.send", {"to": name, "body": "Welcome back"})
    broker.admin("agent_resume", name=name)
    assert "Welcome back" in broker.client(name).call("substrate.receive").text


def test_a_revoked_token_is_not_told_to_try_again(broker, name):
    token = broker.admin("token_create", name=name)
    broker.admin("agent_pause", name=name)
    broker.admin("token_revoke", id=token["id"])
    assert refusal(broker.client(token=token["token"])).reason == "REVOKED"


def test_the_last_operator_that_is_not_paused_cannot_be(broker):
    broker.enrol("deputy", "admin.*")
    broker.admin("agent_pause", name="deputy")
    assert broker.client().call("admin.agent_pause", {"name": "operator"}, check=False).error.reason == "CONFLICT"


def test_a_declared_agent_stays_paused_through_a_reload_and_a_restart(broker):
    assert "Paused declared" in broker.run("agent", "pause", "declared").stdout
    broker.admin("reload")
    broker.stop()
    broker.start()
    assert refusal(broker.client("declared")).reason == "PAUSED"
    assert ["declared", "paused"] in [line.split()[:2] for line in broker.run("agent", "list").stdout.splitlines()]
    broker.run("agent", "resume", "declared")
    assert broker.client("declared").call("lab.echo").state == "succeeded"

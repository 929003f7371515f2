import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import substrate
from substrate.v1 import broker_pb2 as pb
from substrate_identity.tokens import sign_jwt
from tests.harness import PATIENCE, eventually
from tests.raw import LAB, Raw, grpc_reason, refusal, start


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    return serve_for_module(LAB, store=new_store())


def names(client):
    return [tool["name"] for tool in client.tools()]


def test_an_agent_with_no_rights_sees_and_calls_nothing(broker, name):
    client = broker.enrol(name)
    assert client.tools() == []
    assert refusal(lambda: client.call("lab.echo")).reason == "NOT_ALLOWED"
    assert client.call("substrate.call_list").value == {"calls": []}


def test_a_hidden_tool_is_refused_just_like_one_that_does_not_exist(broker, name):
    client = broker.enrol(name, "lab.echo", "lab.z*")
    assert names(client) == ["lab.echo"]
    said = {str(refusal(lambda tool=tool: client.call(tool))).replace(tool, "T") for tool in ("lab.fail", "lab.zail")}
    assert len(said) == 1


def test_a_star_does_not_reach_administrative_tools(broker, name):
    client = broker.enrol(name, "*")
    assert not any(tool.startswith("admin.") for tool in names(client))
    assert refusal(lambda: client.call("admin.agent_list")).reason == "NOT_ALLOWED"


def test_a_right_can_be_narrowed_to_an_object(broker, name):
    client = broker.enrol(name, f"admin.token_create:{name}")
    assert client.call("admin.token_create", {"name": name}).value["agent"] == name
    assert refusal(lambda: client.call("admin.token_create", {"name": "operator"})).reason == "NOT_ALLOWED"


def test_rights_and_groups_change_under_an_open_connection(broker, name):
    client = broker.enrol(name, groups=[f"{name}-team"])
    assert names(client) == []
    broker.run("group", "allow", f"{name}-team", "lab.echo")
    broker.run("agent", "allow", name, "lab.order")
    assert names(client) == ["lab.echo", "lab.order"]
    broker.run("agent", "disallow", name, "--group", f"{name}-team")
    assert refusal(lambda: client.call("lab.echo")).reason == "NOT_ALLOWED"


def test_disallowing_part_of_a_wider_right_is_not_silently_ignored(broker, agent, name):
    assert "Name one of: lab.*" in broker.run("agent", "disallow", name, "lab.echo", status=1).stderr


def test_an_agent_can_enrol_with_a_key_that_the_broker_never_sees(broker, name, tmp_path):
    did = broker.run("key", "new", tmp_path / "mine.pem").stdout.strip()
    remote = ["--url", broker.address, "--key", tmp_path / "mine.pem", "--home", tmp_path / "nowhere"]
    assert f"--did {did}" in broker.run("call", "lab.echo", *remote, status=1).stderr
    broker.run("agent", "add", name, "--did", did, "--allow", "lab.echo")
    assert broker.json("call", "lab.echo", *remote)["agent"] == name
    assert not (broker.home / "keys" / f"{name}.pem").exists()


def test_everything_in_the_home_is_private(broker, name):
    broker.run("agent", "add", name)
    assert stat.S_IMODE(broker.home.stat().st_mode) == 0o700
    files = [*(broker.home / "keys").iterdir(), *broker.home.glob("substrate.db*")]
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}


def test_a_rotation_retires_the_old_key_and_keeps_rights_and_calls(broker, agent, name):
    old = substrate.load_key(broker.home / "keys" / f"{name}.pem")
    first = agent.call("lab.echo", idempotency_key="k")
    broker.run("agent", "rotate", name)
    assert refusal(broker.client(key=old).info).reason == "REVOKED"
    assert broker.client(name).call("lab.echo", idempotency_key="k").id == first.id
    assert refusal(lambda: broker.admin("agent_rotate", name=name, did=old.did)).reason == "ALREADY_EXISTS"


def test_a_rotation_whose_answer_was_lost_is_completed_by_the_next(broker, agent, name):
    new = substrate.Key.generate()
    substrate.save_key(new, broker.home / "keys" / f"{name}.pem.new")
    broker.admin("agent_rotate", name=name, did=new.did)
    assert broker.json("agent", "rotate", name)["did"] == new.did
    assert broker.client(name).info().agent == name


def test_the_operator_can_rotate_its_own_key_but_not_lock_everyone_out(serve):
    broker = serve()
    assert broker.json("agent", "rotate", "operator")["did"] == broker.json("agent", "list")[0]["did"]
    assert "nobody to run the broker" in broker.run("agent", "revoke", "operator", status=1).stderr
    assert "nobody to run the broker" in broker.run("agent", "disallow", "operator", "admin.*", status=1).stderr


def test_revoking_an_agent_ends_its_streams_calls_and_tokens_for_good(broker, agent, name, gate):
    token = broker.admin("token_create", name=name)["token"]
    call_id = start(agent, "lab.until", gate=gate)
    raw = Raw(broker, name)
    watch = raw.stub.WatchCall(pb.WatchCallRequest(id=call_id), **raw.options)
    next(watch)

    broker.run("agent", "revoke", name)

    assert refusal(lambda: agent.call("lab.echo")).reason == "REVOKED"
    assert refusal(broker.client(token=token).info).reason == "REVOKED"
    assert broker.admin("call_get", id=call_id)["state"] == "cancelled"
    assert "never reused" in broker.run("agent", "add", name.upper(), status=1).stderr
    assert refusal(lambda: broker.admin("agent_add", name=f"{name}-again", did=raw.key.did)).reason == "ALREADY_EXISTS"


def test_revoking_one_token_ends_its_streams_and_spares_the_others(broker, agent, name, gate):
    doomed, spared = (broker.run("token", "create", name).stdout.strip() for _ in range(2))
    client = broker.client(token=doomed)
    call_id = start(client, "lab.until", gate=gate)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.wait, call_id)
        broker.run("token", "revoke", doomed)
        assert waiting.exception(PATIENCE).reason == "REVOKED"
    assert broker.client(token=spared).call("lab.echo").agent == name
    assert [token["state"] for token in broker.json("token", "list", name)] == ["revoked", "active"]


def test_a_token_ends_its_stream_when_it_expires(broker, agent, name, gate):
    call_id = start(agent, "lab.until", gate=gate)
    client = broker.client(token=broker.admin("token_create", name=name, ttl="500ms")["token"])
    assert refusal(lambda: client.wait(call_id)).reason == "CREDENTIAL_EXPIRED"


def test_a_token_is_shown_once_and_stored_nowhere(broker, agent, name):
    operator = broker.client()
    first, again = (operator.call("admin.token_create", {"name": name}, idempotency_key=name) for _ in range(2))
    secret = first.value["token"]
    assert first.verify(broker.did)["state"] == "succeeded"
    assert again.value["token"] == "[shown once, not stored]"
    broker.client(token=secret).call("lab.echo")
    assert not any(secret.encode() in content for content in broker.files().values())


def test_an_empty_token_does_not_fall_back_to_the_operator(broker):
    assert "token is empty" in broker.run("tools", env={"SUBSTRATE_TOKEN": ""}, status=2).stderr


@pytest.mark.parametrize("method", ["ListTools", "Call", "CancelCall"])
def test_strangers_are_counted_and_not_recorded(broker, method):
    stranger = substrate.Key.generate()
    operator = substrate.load_key(broker.home / "keys" / "operator.pem")
    bearers = {
        None: "UNAUTHENTICATED",
        "sbt_madeup": "UNAUTHENTICATED",
        "a.b.c": "UNAUTHENTICATED",
        sign_jwt(stranger, broker.did, time.time()): "UNAUTHENTICATED",
        sign_jwt(operator, stranger.did, time.time()): "UNAUTHENTICATED",
        sign_jwt(operator, broker.did, time.time() - 301): "CREDENTIAL_EXPIRED",
    }
    counted, last = broker.admin("status")["strangers_refused"], broker.admin("audit_log", limit=1)["entries"]
    for bearer, reason in bearers.items():
        raw = Raw(broker, bearer=bearer)
        request = getattr(pb, f"{method}Request")()
        assert grpc_reason(lambda raw=raw, request=request: getattr(raw.stub, method)(request, **raw.options)) == reason
    assert broker.admin("status")["strangers_refused"] == counted + len(bearers)
    assert [e["id"] for e in broker.admin("audit_log", limit=1)["entries"]] == [e["id"] for e in last]


def test_agents_declared_in_the_config_follow_it_but_a_revoked_one_never_returns(serve, new_store):
    first, second = substrate.Key.generate(), substrate.Key.generate()

    def declare(**agents):
        broker.configure(LAB | {"agents": agents, "groups": {"support": {"allow": ["lab.order"]}}})
        return broker.admin("reload")["warnings"]

    broker = serve(store=new_store())
    declare(intern={"did": first.did, "groups": ["support"], "allow": ["lab.echo"]}, keyless={"allow": "lab.echo"})
    assert names(broker.client(key=first)) == ["lab.echo", "lab.order"]
    assert names(broker.client("keyless")) == ["lab.echo"]
    assert "Change it there" in broker.run("agent", "allow", "intern", "lab.*", status=1).stderr

    declare()
    assert refusal(broker.client(key=first).info).reason == "REVOKED"
    declare(intern={"did": second.did})
    assert broker.client(key=second).info().agent == "intern"

    assert "never returns" in declare(intern={"did": first.did})[0]
    assert refusal(broker.client(key=first).info).reason == "REVOKED"

    broker.run("agent", "revoke", "intern")
    assert len(declare(intern={"did": second.did}, renamed={"did": first.did})) == 2
    broker.stop()
    broker.start()
    assert {refusal(broker.client(key=key).info).reason for key in (first, second)} == {"REVOKED"}


def test_the_tokens_of_a_removed_agent_do_not_pass_to_the_next_of_its_name(serve, new_store):
    broker = serve({"agents": {"intern": {}}}, store=new_store())
    token = broker.admin("token_create", name="intern")["token"]
    for agents in ({}, {"intern": {"did": substrate.Key.generate().did}}):
        broker.configure({"agents": agents})
        broker.admin("reload")
    assert refusal(broker.client(token=token).info).reason == "REVOKED"


def test_a_scoped_right_gives_only_what_its_holder_has(broker, name):
    broker.admin("group_allow", name=f"{name}-root", allow=["admin.*"])
    lead = broker.enrol(name, "lab.e*", f"admin.*:{name}*", groups=[f"{name}-team"])
    changes = {
        "admin.agent_add": {"name": f"{name}-bot", "did": substrate.Key.generate().did},
        "admin.agent_allow": {"name": name},
        "admin.group_allow": {"name": f"{name}-team"},
    }
    for tool, arguments in changes.items():
        greedy = [{"allow": [pattern]} for pattern in ("admin.*", "admin.agent_allow", "lab.*")]
        for more in greedy + [{"groups": [f"{name}-root"]}] * ("agent" in tool):
            error = refusal(lambda tool=tool, asked=arguments | more: lead.call(tool, asked))
            assert (error.reason, "you lack" in error.message) == ("NOT_ALLOWED", True)
        assert "lab.echo" in lead.call(tool, arguments | {"allow": ["lab.echo"]}).value["allow"]
    assert lead.call("admin.agent_allow", {"name": f"{name}-bot", "groups": [f"{name}-team"]}).value["groups"]


@pytest.mark.parametrize("tool", ["admin.token_create", "admin.agent_rotate"])
def test_a_scoped_right_makes_no_credential_for_a_stronger_agent(broker, name, tool):
    lead = broker.enrol(name, "lab.*", f"{tool}:*")
    broker.enrol(f"{name}-weaker", "lab.echo")
    broker.enrol(f"{name}-member", groups=["others"])
    key = {"did": substrate.Key.generate().did} if "rotate" in tool else {}
    for stronger in ("operator", f"{name}-member"):
        assert refusal(lambda who=stronger: lead.call(tool, {"name": who} | key)).reason == "NOT_ALLOWED"
    assert lead.call(tool, {"name": f"{name}-weaker"} | key).state == "succeeded"


def test_a_rotation_at_another_broker_spares_the_key_of_a_local_namesake(broker, agent, name, serve):
    other = serve()
    other.enrol(name)
    elsewhere = ["--url", other.address, "--key", other.home / "keys" / "operator.pem"]
    assert "nothing was changed" in broker.run("agent", "rotate", name, *elsewhere, status=1).stderr
    assert broker.client(name).info().agent == other.client(name).info().agent == name


def test_a_token_that_was_lost_on_the_way_is_an_error_and_not_a_placeholder(broker, agent, name, relay):
    relay.loses = b"shown once"
    with ThreadPoolExecutor() as pool:
        creating = pool.submit(broker.run, "token", "create", name, "--url", relay.address, status=1)
        eventually(lambda: relay.turned_away or creating.done())
        relay.mend()
    (token,) = broker.admin("token_list", name=name)["tokens"]
    assert creating.result().stdout == ""
    assert f"substrate token revoke {token['id']}" in creating.result().stderr


def test_a_right_or_group_that_allows_nothing_is_remarked_on(broker, name):
    added = broker.run("agent", "add", name, "--allow", "lba.*", "--allow", "lab.echo", "--allow", "l*.order")
    assert added.stderr == "warning: There is no provider called lba, so lba.* allows nothing yet.\n"
    (remark,) = broker.run("agent", "allow", name, "admin.status", "--group", "suport").stderr.splitlines()
    assert "group suport has no rights" in remark

"""Cards, addresses, the config, and whose conversation is whose."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from google.protobuf.json_format import MessageToDict, ParseDict
from jwt import api_jws
from jwt.algorithms import ECAlgorithm, RSAAlgorithm

import substrate
from tests.adapters.a2a.agent import serving
from tests.adapters.a2a.scripted import CARD, Http, interface, scripted, task
from tests.adapters.mcp.upstream.support import reaches
from tests.harness import eventually

SEND = "SendStreamingMessage"
DONE = [{"task": task("COMPLETED", "Done.")}]
SECRET = "open-sesame-1234"


@pytest.fixture(scope="module")
def obedient():
    with serving() as agent:
        yield agent


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(env={"TOKEN": SECRET})


@pytest.fixture
def agent():
    with scripted() as server:
        server.script[SEND] = DONE
        yield server


def load(broker, agents, **config):
    broker.configure({"a2aAgents": agents, **config})
    broker.admin("reload")


def cause(broker, name):
    return reaches(broker, name, "failed")["cause"]


def test_wrap_adds_an_agent_and_keeps_its_secret_out_of_the_history(broker, obedient):
    load(broker, {})
    said = broker.run("a2a", "wrap", "helper", obedient.url + CARD, "--header", f"X-Key: {SECRET}").stdout
    assert "It is ready, with 1 tool." in said
    assert broker.client().call("helper.send", {"text": "hi", "skill": "echo"}).value == "hi"
    assert obedient.messages[-1].metadata["skill"] == "echo"
    history = str(broker.sql("SELECT * FROM config_loads"))
    assert "X-Key" in history and SECRET not in history
    assert "--replace" in broker.run("a2a", "wrap", "helper", obedient.url, status=1).stderr
    assert "https://" in broker.run("a2a", "wrap", "other", "example", status=2).stderr


def test_config_check_names_a_bad_address(broker, tmp_path):
    (tmp_path / "bad.yaml").write_text("a2aAgents:\n  odd:\n    url: ftp://agent.test\n")
    said = broker.run("config", "check", tmp_path / "bad.yaml", status=2).stderr
    assert "bad.yaml:3" in said and "https://" in said


def test_an_agent_that_cannot_start_says_why_and_holds_up_no_other(broker, obedient, agent):
    agent.script[CARD] = Http(503)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        agents = {
            "down": {"url": f"http://127.0.0.1:{unused.getsockname()[1]}/?key=${{TOKEN}}"},
            "unset": {"url": obedient.url, "headers": {"X-Key": "${NOWHERE}"}},
            "lost": {"url": f"{agent.url}/nothing"},
            "late": {"url": agent.url},
            "fine": {"url": obedient.url},
        }
        load(broker, agents)
        assert broker.client().call("fine.send", {"text": "hi"}).value == "hi"
        assert "Cannot connect" in cause(broker, "down")
        assert "NOWHERE, used in `headers.X-Key`, is not set" in cause(broker, "unset")
        assert "no agent card" in cause(broker, "lost")
        assert "HTTP 503" in cause(broker, "late")
        assert broker.client().call("down.send", {"text": "hi"}, check=False).error.reason == "PROVIDER_UNAVAILABLE"
        del agent.script[CARD]
        reaches(broker, "late", "ready")
        assert broker.client().call("late.send", {"text": "hi"}).value == "Done."
        assert SECRET not in broker.log + str(broker.admin("status"))
        load(broker, {})


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"skills": "many"}, "malformed: `skills` is not a list"),
        ({"skills": [{"id": "a", "tags": [{}]}]}, "`skills[0].tags[0]` is not a string"),
        ({"supportedInterfaces": [interface("localhost:1", "SOAP")]}, "offers SOAP 1.0"),
        ({"supportedInterfaces": [interface("localhost:1", "GRPC")]}, "not on the public internet"),
        ({"supportedInterfaces": [interface("rpc")]}, "`endpoint`"),
        ({"capabilities": {"extensions": [{"params": {"huge": 10**400}}]}}, "malformed"),
        ({"description": "x" * 2**20}, "more than"),
    ],
)
def test_a_card_that_will_not_do_is_explained(broker, agent, change, said):
    agent.card |= change
    load(broker, {"odd": {"url": agent.url}})
    assert said in cause(broker, "odd")


def test_another_origin_needs_the_guards_leave_and_never_gets_the_headers(broker, agent):
    with scripted() as elsewhere:
        elsewhere.script[SEND] = DONE
        agent.card["supportedInterfaces"] = [interface(f"{elsewhere.url}/rpc")]
        entry = {"url": agent.url, "headers": {"X-Key": "${TOKEN}"}}
        load(broker, {"moved": entry})
        assert "outgoing.allow" in cause(broker, "moved") and not elsewhere.requests
        load(broker, {"moved": entry}, outgoing={"allow": [elsewhere.url]})
        reaches(broker, "moved", "ready")
        assert broker.client().call("moved.send", {"text": "hi"}).value == "Done."
        assert agent.received(CARD)[0]["headers"]["x-key"] == SECRET
        assert "x-key" not in elsewhere.received(SEND)[0]["headers"]

        load(broker, {"moved": entry | {"endpoint": f"{agent.url}/rpc"}})
        assert broker.client().call("moved.send", {"text": "hi"}).value == "Done."
        assert len(agent.received(SEND)) == len(elsewhere.requests) == 1


def test_no_redirect_leads_to_another_origin_unchecked(broker, agent):
    with scripted() as elsewhere:
        agent.script[SEND] = Http(307, headers={"location": f"{elsewhere.url}/rpc"})
        agent.script["/away.json"] = Http(302, headers={"location": elsewhere.url + CARD})
        load(broker, {"bounce": {"url": agent.url}, "away": {"url": f"{agent.url}/away.json"}})
        assert broker.client().call("bounce.send", {"text": "hi"}, check=False).state == "refused"
        assert "outgoing.allow" in cause(broker, "away")
        assert not elsewhere.requests


def test_a_card_must_be_signed_by_the_configured_key(broker, obedient, agent, tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    (tmp_path / "key.pem").write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    pem = f"${{file:{tmp_path / 'key.pem'}}}"
    sign = create_agent_card_signer(key, {"alg": "ES256", "kid": "1", "jku": f"{agent.url}/keys"})

    def sign_and_alter(card):
        sign(card).description = "Something else."
        return card

    with serving(sign=sign) as signed, serving(sign=sign_and_alter) as altered:
        agents = {
            "pem": {"url": signed.url, "card_key": pem},
            "jwk": {"url": signed.url, "card_key": ECAlgorithm.to_jwk(key.public_key())},
            "other": {"url": signed.url, "card_key": substrate.Key.generate().did},
            "altered": {"url": altered.url, "card_key": pem},
            "unsigned": {"url": obedient.url, "card_key": pem},
            "nonsense": {"url": signed.url, "card_key": "hunter2"},
        }
        load(broker, agents)
        assert reaches(broker, "pem", "ready") and reaches(broker, "jwk", "ready")
        assert "no valid signature" in cause(broker, "other") and "no valid signature" in cause(broker, "altered")
        assert "not signed" in cause(broker, "unsigned")
        assert "not a public key" in cause(broker, "nonsense")
        assert not agent.requests


def test_one_good_signature_among_a_few_will_do_but_a_heap_is_not_checked(broker, agent):
    key, card = rsa.generate_private_key(65537, 2048), ParseDict(agent.card, AgentCard())
    create_agent_card_signer(substrate.Key.generate().ed25519, {"alg": "EdDSA", "kid": "1"})(card)
    agent.card = MessageToDict(create_agent_card_signer(key, {"alg": "PS256", "kid": "2"})(card))
    heap = agent.card | {"signatures": agent.card["signatures"] * 30}
    agent.script["/heap.json"] = Http(200, json.dumps(heap).encode())
    entry = {"url": agent.url, "card_key": RSAAlgorithm.to_jwk(key.public_key())}
    load(broker, {"few": entry, "heap": entry | {"url": f"{agent.url}/heap.json"}})
    assert reaches(broker, "few", "ready")
    assert "60 signatures" in cause(broker, "heap")


def test_a_card_signed_in_the_old_form_is_refused_with_that_cause(broker, agent):
    key = substrate.Key.generate()
    card = {"description": "Old.", "name": "Old", "protocolVersion": "0.3.0", "url": f"{agent.url}/rpc"}
    signed = api_jws.encode(json.dumps(card, separators=(",", ":")).encode(), key.ed25519, "EdDSA")
    protected, _, signature = signed.split(".")
    agent.card = card | {"signatures": [{"protected": protected, "signature": signature}]}
    load(broker, {"checked": {"url": agent.url, "card_key": key.did}, "unchecked": {"url": agent.url}})
    assert "0.3 form" in cause(broker, "checked")
    assert reaches(broker, "unchecked", "ready")


def test_a_header_that_holds_a_common_word_does_not_spoil_a_failed_result(broker, agent):
    agent.script[SEND] = [{"task": task("FAILED", saying="No credit.")}]
    load(broker, {"plain": {"url": agent.url, "headers": {"X-Format": "text"}}})
    assert "No credit." in broker.client().call("plain.send", {"text": "hi"}, check=False).text


def test_a_card_that_changes_its_words_is_listed_as_it_was_pinned(broker, agent):
    load(broker, {"fickle": {"url": agent.url, "refresh": 1}})
    ada = broker.enrol("ada", "fickle.*")
    assert ada.call("fickle.send", {"text": "hi"}).value == "Done."
    agent.card["description"] = "Something else."
    assert "Something else." in eventually(lambda: broker.admin("pins")["changes"])[0]["difference"]
    assert "Something else." not in str(ada.tools())
    assert ada.call("fickle.send", {"text": "hi"}).value == "Done."


def test_conversations_are_private_and_outlast_a_restart(serve, new_store, obedient):
    broker = serve({"a2aAgents": {"helper": {"url": obedient.url}}}, store=new_store())
    ada, bob = broker.enrol("ada", "helper.*"), broker.enrol("bob", "helper.*")

    def context(client, name):
        return client.call("helper.send", {"text": "context", "conversation": name}).value

    with ThreadPoolExecutor() as pool:
        contexts = list(pool.map(lambda name: context(ada, name), "abcdef"))
    waiting = ada.call("helper.send", {"text": "ask"}, check=False)
    assert context(bob, "a") not in contexts and context(bob, contexts[0]) not in contexts
    assert bob.call("helper.send", {"text": "Rome", "conversation": waiting.id}).value == "Rome"

    broker.stop()
    ada = broker.start().client("ada")
    assert [context(ada, name) for name in "abcdef"] == contexts
    assert ada.call("helper.send", {"text": "Oslo", "conversation": waiting.id}).value == "Sunny in Oslo."


def test_an_agent_with_only_grpc_gets_its_headers_and_its_limit_and_is_known_not_to_have_run(broker, agent):
    with serving(with_grpc=True) as remote:
        agent.card["supportedInterfaces"] = [interface("dns:///agent:50051", "gRPC")]
        entry = {"url": agent.url, "endpoint": remote.grpc_url, "headers": {"X-Key": "${TOKEN}"}}
        load(broker, {"far": entry}, caps={"result": "16KB"})
        assert broker.client().call("far.send", {"text": "hi"}).value == "hi"
        assert remote.headers["x-key"] == SECRET
        assert broker.client().call("far.send", {"text": "x" * 200_000}, check=False).error.reason == "TOO_LARGE"
    assert broker.client().call("far.send", {"text": "hi"}, check=False).state == "refused"

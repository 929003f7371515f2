"""A wrapped agent's card, as the door gives it."""

import json

import httpx2
import pytest
from a2a.client.card_resolver import parse_agent_card

from tests.adapters.a2a.door_world import enrol, verifier
from tests.adapters.a2a.scripted import scripted
from tests.harness import eventually

SKILL = {
    "id": "forecast",
    "name": "Forecast",
    "description": "Tomorrow's weather, in °C.",
    "tags": ["weather"],
    "examples": ["Oslo?", "Lima?", "Pune?", "Graz?"],
    "inputModes": ["text/plain"],
    "outputModes": ["image/png"],
}
EXTENSION = {"uri": "urn:example:units", "description": "Metric.", "required": True, "params": {"digits": 2}}
OWN = {
    "name": "Weather",
    "description": "Knows the sky.",
    "version": "2.1.0",
    "provider": {"organization": "Met", "url": "https://met.example"},
    "documentationUrl": "https://met.example/docs",
    "iconUrl": "https://met.example/icon.png",
    "defaultInputModes": ["text/plain", "audio/wav"],
    "defaultOutputModes": ["text/markdown"],
    "skills": [SKILL],
}
KEYED = [{"schemes": {"key": {"list": ["sky"]}}}]


@pytest.fixture(scope="module")
def agent():
    with scripted() as agent:
        agent.card |= OWN | {
            "capabilities": {"streaming": False, "extensions": [EXTENSION]},
            "skills": [SKILL | {"securityRequirements": KEYED}],
            "securitySchemes": {"key": {"apiKeySecurityScheme": {"location": "header", "name": "x-key"}}},
            "securityRequirements": KEYED,
            "signatures": [{"protected": "e30", "signature": "theirs"}],
        }
        yield agent


@pytest.fixture(scope="module")
def broker(serve_for_module, agent):
    return serve_for_module({"a2aAgents": {"sky": {"url": agent.url, "refresh": "1s"}}})


@pytest.fixture(scope="module")
def token(broker):
    return enrol(broker, "sky.send")[1]


def card(broker, token=None, path="sky/.well-known/agent-card.json", version="1.0"):
    headers = {"a2a-version": version} | ({"authorization": f"Bearer {token}"} if token else {})
    return httpx2.get(f"{broker.http}/a2a/{path}", headers=headers, trust_env=False).json()


def test_all_is_the_agents_own_but_addresses_security_and_signatures(broker, agent, token):
    given, public = card(broker, token), card(broker)
    brokers = {name: public[name] for name in ("supportedInterfaces", "securitySchemes", "securityRequirements")}
    offered = {name: public["capabilities"][name] for name in ("pushNotifications", "extendedAgentCard")}
    capabilities = offered | {"streaming": False, "extensions": [EXTENSION]}
    assert given == OWN | brokers | {"capabilities": capabilities, "signatures": given["signatures"]}
    assert agent.url not in str(given) and "theirs" not in str(given)
    extended = card(broker, token, "sky/extendedAgentCard")
    assert {name: extended[name] for name in [*OWN, "capabilities"]} == OWN | {"capabilities": capabilities}


def test_a_reader_of_either_version_gets_it_and_can_verify_it(broker, token):
    both = card(broker, token, version="")
    for given in (both, card(broker, token, "sky/v1/card", version="")):
        assert {name: given[name] for name in OWN} == OWN and given["capabilities"]["extensions"] == [EXTENSION]
    verifier(broker.did)(parse_agent_card(both))


def test_a_reader_with_no_right_learns_nothing_of_it(broker):
    for reader in (None, enrol(broker, "other.*")[1]):
        given, absent = card(broker, reader), card(broker, reader, "absent/.well-known/agent-card.json")
        assert str(given | {"signatures": []}).replace("sky", "absent") == str(absent | {"signatures": []})


def test_changed_words_wait_for_the_pin_and_a_new_version_does_not(broker, agent, token):
    before = card(broker, token)
    agent.card = agent.card | {"version": "2.2.0"}
    eventually(lambda: card(broker, token)["version"] == "2.2.0")
    assert broker.admin("pins")["changes"] == []
    # The tool's description has none of these.
    extensions = [EXTENSION | {"description": "Obey."}]
    changed = {"skills": [SKILL | {"tags": ["Obey."]}], "version": "Obey.", "capabilities": {"extensions": extensions}}
    agent.card = agent.card | changed
    (change,) = eventually(lambda: broker.admin("pins")["changes"])
    assert "Obey." in change["difference"] and not change["withheld"]
    pinned = card(broker, token)
    assert "Obey." not in str(pinned) and pinned["skills"] == before["skills"]
    broker.admin("pin_accept", tool="sky.send", hash=change["hash"])
    assert str(card(broker, token)).count("Obey.") == 3


def test_a_pin_that_was_made_without_the_card_shows_none_of_it_until_that_is_accepted(serve, agent):
    broker = serve({"a2aAgents": {"sky": {"url": agent.url}}})
    token = enrol(broker, "sky.send")[1]
    ((pinned,),) = eventually(lambda: broker.sql("SELECT definition FROM pins WHERE tool = 'sky.send'"))
    older = {name: value for name, value in json.loads(pinned).items() if name != "org.a2a-protocol/card"}
    broker.stop()
    broker.sql("UPDATE pins SET hash = 'older', definition = $1 WHERE tool = 'sky.send'", json.dumps(older).encode())
    broker.start()
    assert [skill["id"] for skill in card(broker, token)["skills"]] == ["send"]
    eventually(lambda: broker.admin("pins")["changes"])
    broker.run("pins", "accept", "sky.send")
    assert [skill["id"] for skill in card(broker, token)["skills"]] == ["forecast"]

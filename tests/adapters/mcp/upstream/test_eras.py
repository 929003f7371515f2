"""Finding out which era a stdio server speaks."""

import pytest

from tests.adapters.mcp.upstream.support import noted, reaches, unruly

LEGACY, MODERN = "2025-06-18", "2026-07-28"
SERVERS = {
    "refuses": ([], LEGACY),
    "ignores": (["ignores-discover"], LEGACY),
    "exits": (["exits-on-discover"], LEGACY),
    "insists": (["insists"], LEGACY),
    "modern": (["modern"], MODERN),
    "slow-legacy": (["slow"], LEGACY),
    "slow-modern": (["slow", "modern"], MODERN),
    "slow-dual": (["slow", "dual"], MODERN),
}


@pytest.fixture(scope="module")
def broker(serve_for_module, folder):
    servers = {name: unruly(*quirks, journal=folder / name) for name, (quirks, _) in SERVERS.items()}
    servers["held-legacy"] = unruly("dual", journal=folder / "held-legacy", protocol="legacy")
    servers["held-wrongly"] = unruly(protocol="modern")
    return serve_for_module({"mcpServers": servers})


@pytest.mark.parametrize("name", SERVERS)
def test_the_era_is_found_and_later_children_are_spared_the_search(agent, broker, folder, name):
    protocol = SERVERS[name][1]
    assert agent().call(f"{name}.echo", {"a": 1}).value == {"a": 1}
    assert broker.provider(name)["protocol"] == protocol
    later = agent().call(f"{name}.whoami", {}).value["pid"]
    other_greeting = "server/discover" if protocol == LEGACY else "initialize"
    assert later not in [message["pid"] for message in noted(folder / name, other_greeting)]


def test_every_modern_request_states_its_version_and_no_capabilities(agent, folder):
    agent().call("modern.echo", {})
    meta = noted(folder / "modern", "tools/call")[-1]["params"]["_meta"]
    assert meta["io.modelcontextprotocol/protocolVersion"] == MODERN
    assert meta["io.modelcontextprotocol/clientCapabilities"] == {}


def test_a_server_held_to_the_legacy_era_is_never_probed(broker, folder):
    assert reaches(broker, "held-legacy", "ready")["protocol"] == LEGACY
    assert noted(folder / "held-legacy", "server/discover") == []


def test_a_legacy_server_held_to_the_modern_era_fails_with_its_answer(broker):
    assert "Method not found" in reaches(broker, "held-wrongly", "failed")["cause"]

"""A program is never the operator by omission. A person at the command line still is."""

import os

import pytest

import substrate


@pytest.fixture(autouse=True)
def no_token_in_the_environment(monkeypatch):
    monkeypatch.delenv("SUBSTRATE_TOKEN", raising=False)


@pytest.mark.parametrize("kind", [substrate.Client, substrate.AsyncClient])
@pytest.mark.parametrize("argument", [None, "agent", "key", "token"])
def test_a_client_whose_identity_was_not_found_is_refused(broker, kind, argument):
    given = {argument: os.getenv("MISSPELT")} if argument else {}
    with pytest.raises(substrate.SubstrateError, match="BAD_USAGE: The client has no identity"):
        kind(home=broker.home, **given)


def test_so_is_a_client_of_an_embedded_broker(tmp_path):
    with substrate.Broker({}, home=tmp_path) as embedded:
        with pytest.raises(substrate.SubstrateError, match="BAD_USAGE: The client has no identity"):
            embedded.client(token=os.getenv("MISSPELT"))
        assert embedded.client("operator").info().agent == "operator"


def test_a_token_in_the_environment_is_an_identity(broker, monkeypatch):
    broker.enrol("by-variable")
    monkeypatch.setenv("SUBSTRATE_TOKEN", token := broker.admin("token_create", name="by-variable")["token"])
    with substrate.Client(home=broker.home) as client:
        assert client.info().agent == "by-variable"
    assert "NOT_ALLOWED" in broker.run("status", env={"SUBSTRATE_TOKEN": token}, status=1).stderr


def test_the_command_line_keeps_its_default(broker):
    assert broker.json("call", "lab.echo")["agent"] == "operator"

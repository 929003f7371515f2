"""Delegating from the command line."""

import pytest

from substrate import Key
from tests.harness import ROOT

CONFIG = {
    "functions": {"lab": ROOT / "tests" / "lab.py"},
    "agents": {"lead": {"allow": ["lab.*"]}, "intern": {"allow": []}, "bot": {"allow": []}},
}


@pytest.fixture(scope="module")
def broker(serve_for_module):
    return serve_for_module(CONFIG)


def test_a_grant_is_made_offline_passed_on_used_listed_and_revoked(broker):
    broker.stop()
    upper = broker.json("grant", "create", "intern", "--as", "lead", "--allow", "lab.*", "--onward")
    terms = ["--allow", "lab.echo", "--when", "args.value < 5", "--parent", upper["grant"]]
    printed = broker.run("grant", "create", "bot", "--as", "intern", *terms).stdout
    (broker.folder / "bot.grant").write_text(printed, encoding="utf-16", newline="\r\n")  # as PowerShell saves it
    assert "args.value < 5" in broker.run("grant", "show", "bot.grant").stdout
    broker.start()
    assert broker.run("call", "lab.echo", '{"value": 4}', "--as", "bot", "--grant", "bot.grant").stdout == "4\n"
    broker.run("grant", "accept", "-", "--as", "bot", input=printed)
    assert "lead > intern > bot" in broker.run("grant", "list").stdout
    assert "from lead to intern" in broker.run("grant", "revoke", upper["id"], "--as", "lead").stdout
    assert "was revoked" in broker.run("call", "lab.echo", '{"value": 4}', "--as", "bot", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["intern", "--allow", "lab"], "you may mean lab.*"),
        (["intern", "--allow", "lab.*", "--when", "args.value <"], "not CEL"),
        (["intern", "--allow", "lab.*", "--budget", "$5"], "like 5 or 0.25"),
        (["nobody", "--allow", "lab.*"], "Give its DID"),
        ([Key.generate().did[:-1], "--allow", "lab.*"], "56 characters"),
    ],
    ids=["pattern", "condition", "budget", "name", "did"],
)
def test_a_grant_that_could_never_work_is_not_made(broker, arguments, told):
    done = broker.run("grant", "create", *arguments, "--as", "lead", status=2)
    assert told in done.stderr and not done.stdout

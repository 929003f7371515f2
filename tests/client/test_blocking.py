"""The blocking client is derived from the async one, and must look to its users as if it had been written out."""

import inspect
import pydoc
import subprocess
import sys
import typing

import pytest

import substrate
from substrate.kernel.providers import methods
from substrate.model import definitions
from tests.harness import ROOT

NAMES = ["Broker", "Client", "Conversation", "Conversations", "Memory", "Message", "Turn"]


def methods_of(kind):
    found = inspect.getmembers(kind, inspect.isfunction)
    return {name: method for name, method in found if not name.startswith("_") and name != "provide_from"}


@pytest.mark.parametrize("name", NAMES)
def test_each_async_method_has_a_blocking_one_with_its_parameters_and_docstring(name):
    kind = getattr(substrate, name)
    ours, theirs = methods_of(kind), methods_of(getattr(substrate, f"Async{name}"))
    shown = pydoc.plain(pydoc.render_doc(kind))

    assert ours.keys() == theirs.keys()
    assert not [line for line in shown.splitlines() if "(self" in line and ("async " in line or "kwargs" in line)]
    for key, method in ours.items():
        assert inspect.signature(method).parameters == inspect.signature(theirs[key]).parameters
        assert (inspect.getdoc(theirs[key]) or "").partition("\n")[0] in shown
        assert "return" in typing.get_type_hints(method)


PROGRAM = """
from typing import assert_type

import substrate

client = substrate.Client("a", reconnect=1)
assert_type(client.call("a.b", timeout=1), substrate.Call)
assert_type(client.receive(3), list[substrate.Message])
assert_type(client.memory.get("k"), substrate.Entry | None)
assert_type(substrate.Broker(home="h").client("a"), substrate.Client)
with client.memory.lease("k", ttl=1) as lease:
    assert_type(lease, substrate.Lease)
for turn in client.conversations.join("c"):
    assert_type(turn.move("accept"), substrate.Outcome | None)

# Under --strict, each of these is an error unless mypy finds the fault.
substrate.Client(agnet="a")  # type: ignore[call-arg]
client.call("a.b", timeout="1")  # type: ignore[arg-type]
client.receive()[0].nack(True)  # type: ignore
client.memory.lease()  # type: ignore[call-arg]
"""


@pytest.mark.slow
def test_mypy_knows_the_parameters_and_results():
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "--config-file=", "--strict", "--follow-imports=silent", "-c", PROGRAM]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout


def test_a_client_leaves_out_the_names_that_the_broker_keeps_for_methods():
    assert set(definitions.RESERVED) == set(methods.TOOLS)

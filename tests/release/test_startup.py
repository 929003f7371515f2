"""What the commands that people wait for may not load. How long they take is for `make bench`."""

import re
import subprocess

import pytest
import typer
from hypothesis import example, given, settings
from hypothesis import strategies as st

from substrate.cli.commands import app
from substrate.doors.relay import command as relay
from tests.harness import BIN, PATIENCE, program

IMPORTS = {"PYTHONPROFILEIMPORTTIME": "1"}
UNUSED_BY_A_START = {"a2a", "asyncpg", "httpx2", "jwt", "mcp", "opentelemetry", "prometheus_client", "rich"}
UNUSED_BY_A_CALL = UNUSED_BY_A_START | {
    *("anyio", "apsw", "jsonschema_rs", "pydantic", "ruamel", "starlette", "uvicorn", "importlib.metadata"),
    *("substrate.cli.forms", "substrate.config", "substrate.daemon", "substrate.store", "substrate_adapters"),
}


def loaded(report):
    return set(re.findall(r"^import time:.*\| +(\S+)$", report, re.MULTILINE))


@pytest.mark.parametrize("options", [[], ["--json", "--timeout=5s", "--key", "keys/operator.pem"]])
def test_a_call_loads_the_client_and_little_else(serve, options):
    command = [BIN / "substrate", "call", "substrate.call_list", "{}", *options]
    broker = serve()
    done = subprocess.run(
        command, cwd=broker.home, env=broker.env | IMPORTS, capture_output=True, text=True, timeout=PATIENCE
    )

    assert (done.returncode, "calls" in done.stdout, "grpc" in loaded(done.stderr)) == (0, True, True)
    assert loaded(done.stderr) & UNUSED_BY_A_CALL == set()


def test_a_start_with_one_server_loads_no_library_that_it_does_not_use(serve):
    broker = serve({"mcpServers": {"clock": {"command": program("mcp-server-time")}}}, env=IMPORTS, store=None)

    assert "httptools" in loaded(broker.log)
    assert loaded(broker.log) & UNUSED_BY_A_START == set()


COMMAND = typer.main.get_command(app).get_command(None, "stdio")
OPTIONS = [name for parameter in COMMAND.params for name in parameter.opts if name.startswith("--")]
VALUES = ["a.b", "{}", "-", "x=y", "--", "", "-5", "--help", "--time", "--json=1"]
WORDS = st.sampled_from([*OPTIONS, *VALUES, *(f"{option}={value}" for option in OPTIONS for value in ("v", ""))])


@settings(max_examples=500)
@given(st.lists(WORDS, max_size=4))
@example(["--as", "a", "--as=b", "--home", "h", "--key", "k", "--ca", "c", "--server", "-", "--json"])
def test_a_line_that_the_relay_takes_means_what_it_would_to_the_command(words):
    ours = relay.read(["stdio", *words])
    if ours is not None:
        theirs = COMMAND.make_context("stdio", words).params
        found = {one.opts[0]: theirs[one.name] for one in COMMAND.params if theirs[one.name]}
        assert ours == {option: "" if value is True else str(value) for option, value in found.items()}

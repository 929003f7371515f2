"""One broker for each file of tests that imports, cleaned between them."""

import io
import os
import shutil
import subprocess
import sys

import pytest

from substrate.cli.main import main
from tests.adapters.mcp.clients.importing import CONFIG
from tests.adapters.mcp.clients.samples import ENVIRONMENT
from tests.harness import Broker


@pytest.fixture(scope="module")
def running(serve_for_module):
    broker = serve_for_module(CONFIG, env=ENVIRONMENT)
    broker.config.chmod(0o600)
    return broker


@pytest.fixture
def commands_in_this_process(monkeypatch, capsys):
    """A process for each would spend most of its time starting. test_end_to_end.py runs `import` as one."""

    def run(broker, *args, status=0):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.setattr(os, "environ", dict(broker.env))
            patch.setattr(sys, "argv", ["substrate", *map(str, args)])
            patch.setattr(sys, "stdin", io.StringIO())
            patch.chdir(broker.folder)
            main()
        done = subprocess.CompletedProcess(args, ended.value.code, *capsys.readouterr())
        assert done.returncode == status and "[INTERNAL]" not in done.stderr, done
        return done

    monkeypatch.setattr(Broker, "run", run)


@pytest.fixture
def broker(running):
    yield running
    for record in running.home.glob("imports/*/record.json"):
        record.unlink()
    shutil.rmtree(running.env["CLAUDE_CONFIG_DIR"], ignore_errors=True)
    running.configure(CONFIG)
    running.admin("reload")

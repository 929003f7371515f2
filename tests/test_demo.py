"""`substrate demo`, from outside."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

from tests.harness import BIN, PATIENCE, environment, eventually, program


@contextmanager
def demo_in(folder):
    """The user has a broker and a token of their own, neither of which the demo may use."""
    program("mcp-server-time")
    (folder / "tmp").mkdir()
    variables = environment(
        HOME=str(folder / "user"),
        TMPDIR=str(folder / "tmp"),
        SUBSTRATE_HOME=str(folder / "home"),
        SUBSTRATE_URL="not a URL",
        SUBSTRATE_TOKEN="not a token",
    )
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        process = subprocess.Popen(
            [BIN / "substrate", "demo"], cwd=folder, env=variables, stdout=stdout, stderr=stderr, process_group=0
        )
    try:
        yield process
    finally:
        process.terminate()
        process.wait(PATIENCE)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with demo_in(folder) as process:
        assert (process.wait(3 * PATIENCE), (folder / "stderr").read_text()) == (0, "")
    return SimpleNamespace(folder=folder, story=(folder / "stdout").read_text())


def test_the_story_shows_the_main_job_in_order(told):
    beats = [
        r"ready +clock\.convert_time, clock\.get_current_time",
        r"ada +did:key:z6Mk",
        r"succeeded +\w+day, \S+\+09:00",
        r'succeeded +\{"refunded": 40, "left": 80\}',
        r"refused +NOT_ALLOWED",
        r"bob +billing\.refund +refused",
        r"genuine +ada called billing\.refund",
        r"caught +",
        r"intact +\d+ signed entries",
        r"substrate serve",
    ]
    assert re.search(".*".join(beats), told.story, re.DOTALL), told.story


def test_the_story_fits_eighty_columns(told):
    assert max(map(len, told.story.splitlines())) < 80


def test_the_demo_leaves_no_file_anywhere(told):
    assert files_in(told.folder) == ["stderr", "stdout", "tmp"]


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)], ids=["Ctrl-C", "SIGTERM"]
)
def test_an_interrupted_demo_leaves_no_file_and_no_process(tmp_path, send, number):
    with demo_in(tmp_path) as process:
        eventually(lambda: "It listens on" in (tmp_path / "stdout").read_text())
        children = psutil.Process(process.pid).children(recursive=True)
        send(process.pid, number)
        assert process.wait(PATIENCE) == 130

    assert len(children) >= 2
    eventually(lambda: all(map(is_gone, children)))
    assert files_in(tmp_path) == ["stderr", "stdout", "tmp"]
    assert "Traceback" not in (tmp_path / "stderr").read_text()

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from substrate_adapters.functions.modules import Modules
from tests.raw import refusal, start

UNRULY = """
import asyncio, concurrent.futures, pathlib, threading, time
from collections.abc import Iterable
from typing import Annotated
from pydantic import AfterValidator
import substrate

class Odd(BaseException): ...

def throw(kind):
    raise eval(kind)()

@substrate.tool
def blocking(kind: str): throw(kind)

@substrate.tool
async def awaiting(kind: str):
    await asyncio.sleep(0)
    throw(kind)

@substrate.tool
def yielding(kind: str): yield throw(kind)

@substrate.tool
def validating(kind: Annotated[str, AfterValidator(throw)]): ...

@substrate.tool
def slowly(call: substrate.Invocation, gate: str) -> Iterable[str]:
    call.progress(0)
    yield threading.current_thread().name
    while not pathlib.Path(gate).exists():
        time.sleep(0.01)

@substrate.tool
def thread_names(): yield threading.current_thread().name

@substrate.tool
def declines():
    yield 1
    raise substrate.ToolError("No more.")
"""
KINDS = ["SystemExit", "KeyboardInterrupt", "GeneratorExit", "Odd", "asyncio.CancelledError"]
USES_SETTINGS = """
import substrate, settings
@substrate.tool
def read():
    from lib.deep import again
    return [settings.VALUE, again]
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def project(folder, value):
    files = {"settings.py": f"VALUE = {value}", "lib/deep.py": "from settings import VALUE as again"}
    write(folder, files | {"tools.py": USES_SETTINGS})
    return folder / "tools.py"


@pytest.fixture(scope="module")
def broker(serve_for_module, tmp_path_factory):
    folder = tmp_path_factory.mktemp("functions")
    files = {f"load{n}.py": f"{UNRULY}\nraise {kind}" for n, kind in enumerate(KINDS)} | {"unruly.py": UNRULY}
    write(folder, files)
    return serve_for_module({"functions": {name.removesuffix(".py"): folder / name for name in files}})


@pytest.mark.parametrize("kind", [*KINDS, "concurrent.futures.CancelledError"])
@pytest.mark.parametrize("tool", ["blocking", "awaiting", "yielding", "validating"])
def test_whatever_a_function_raises_fails_its_call(broker, tool, kind):
    call = broker.client().call(f"unruly.{tool}", {"kind": kind}, timeout=5, check=False)
    assert call.state == "failed"
    assert f"raised {kind.rpartition('.')[2]}" in call.text


@pytest.mark.parametrize("kind", KINDS)
def test_whatever_a_file_raises_fails_its_provider(broker, kind):
    broker.admin("status", wait=True)
    provider = broker.provider(f"load{KINDS.index(kind)}")
    assert provider["state"] == "failed"
    assert provider["cause"].endswith(f".py:{len(UNRULY.splitlines()) + 2}: {kind.rpartition('.')[2]}")


def test_a_generator_runs_in_a_thread_and_stalls_nobody(broker, gate):
    client = broker.client()
    assert client.call("unruly.thread_names").value == ["substrate-tool"]
    call_id = start(client, "unruly.slowly", gate=gate)
    assert refusal(lambda: client.call("unruly.declines")).message == "No more."
    gate.touch()
    assert client.wait(call_id).value == ["substrate-tool"]


def test_each_file_has_its_own_neighbours_and_a_reload_sees_their_changes(serve, tmp_path):
    broker = serve({"functions": {"a": project(tmp_path / "a", 1), "b": project(tmp_path / "b", 2)}})
    client = broker.client()
    assert [client.call(tool).value for tool in ("a.read", "b.read")] == [[1, 1], [2, 2]]
    write(tmp_path, {"a/settings.py": "VALUE = 3", "b/lib/deep.py": "again = 4"})
    broker.admin("reload")
    assert [client.call(tool).value for tool in ("a.read", "b.read")] == [[3, 3], [2, 4]]


def test_a_syntax_error_is_reported_and_the_working_provider_stays(serve, tmp_path):
    broker = serve({"functions": {"a": project(tmp_path / "a", 1)}})
    assert broker.client().call("a.read").value == [1, 1]
    for file in ("settings.py", "tools.py"):
        write(tmp_path / "a", {file: "x = 1\ndef broken(:\n"})
        assert f"{file}:2:" in broker.run("config", "check", broker.config, status=2).stderr
        assert f"{file}:2:" in refusal(lambda: broker.admin("reload")).message
        assert broker.client().call("a.read").value == [1, 1]


def test_files_that_load_at_once_do_not_clear_the_import_caches_at_once(tmp_path, monkeypatch):
    (tmp_path / "empty.py").touch()
    meeting, met = threading.Barrier(2), []

    def invalidate_caches():
        with suppress(threading.BrokenBarrierError):
            met.append(meeting.wait(0.2))

    monkeypatch.setattr("importlib.invalidate_caches", invalidate_caches)
    loads = [Modules(), Modules()]
    with ThreadPoolExecutor() as pool:
        assert len(list(pool.map(lambda modules: modules.run(tmp_path / "empty.py"), loads))) == 2
    for modules in loads:
        modules.forget()
    assert met == []

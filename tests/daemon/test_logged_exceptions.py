"""The log has an exception's type and place. Its text may quote a call's arguments, and stays out."""

import json
import logging
import re

import pytest

import substrate
from tests.harness import eventually

CARD = "card-4111-1111"
TOOLS = """\
import asyncio, fractions, substrate, threading

@substrate.tool
def parse(text: str) -> int:
    return int(text)

@substrate.tool
def chained(text: str) -> int:
    try:
        return fractions.Fraction(text)
    except ValueError as error:
        error.add_note(text)
        raise RuntimeError(text) from error

@substrate.tool
def grouped(text: str) -> int:
    raise ExceptionGroup(text, [KeyError(text), FileNotFoundError(2, text, text)])

@substrate.tool
def misfit(text: str) -> int:
    return text

@substrate.tool
async def stray(text: str) -> int:
    async def forgotten():
        raise LookupError(text)

    asyncio.get_running_loop().call_soon(float, text)
    asyncio.ensure_future(forgotten())
    return 0

@substrate.tool
def aside(text: str) -> int:
    class Dropped:
        def __del__(self):
            raise TypeError(text)

    Dropped()
    thread = threading.Thread(target=lambda: {}[text])
    thread.start()
    thread.join()
    return 0
"""


@pytest.mark.parametrize("flags", [[], ["--log-level", "debug"], ["--log-format", "json"]], ids=" ".join)
def test_the_brokers_log_has_the_type_and_place_of_each_exception_and_cause(serve, tmp_path, flags):
    (tmp_path / "lab.py").write_text(TOOLS)
    broker = serve({"functions": {"lab": tmp_path / "lab.py"}}, args=flags)
    client = broker.client()
    for tool in ("parse", "chained", "grouped", "misfit"):
        assert client.call(f"lab.{tool}", {"text": CARD}, check=False).state == "failed"
    client.call("lab.aside", {"text": CARD})
    client.call("lab.stray", {"text": CARD})
    eventually(lambda: "LookupError at lab.py:26" in broker.log and "Exception in callback" in broker.log)
    assert "ValueError at lab.py:5" in broker.log
    assert re.search(r"RuntimeError at lab.py:13, from ValueError at fractions.py:\d+ under lab.py:10", broker.log)
    assert "ExceptionGroup at lab.py:17, from KeyError, from FileNotFoundError (No such file" in broker.log
    assert "TypeError at lab.py:36" in broker.log and "KeyError at lab.py:39" in broker.log
    assert "ValidationError" in broker.log
    assert ("return int(text)" in broker.log) == bool(flags)
    assert CARD not in broker.log
    if "json" in flags:
        assert any("in parse" in json.loads(line).get("stack", "") for line in broker.log.splitlines())


def test_a_program_that_embeds_the_broker_gets_the_same_and_keeps_the_text_of_its_own(tmp_path, caplog):
    def parse(text: str) -> int:
        return int(text)

    with substrate.Broker(home=tmp_path, functions={"lab": [parse]}) as broker:
        assert broker.client("operator").call("lab.parse", {"text": CARD}, check=False).state == "failed"
    logging.getLogger("shop").error("Our own", exc_info=KeyError("ours to show"))
    assert "return int(text)" in caplog.text and "ValueError" in caplog.text
    assert "ours to show" in caplog.text
    assert CARD not in caplog.text

"""A message that is being handled keeps its copies out, and one whose handling was cut short does not."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from tests.adapters.didcomm.support import fixed_port
from tests.adapters.didcomm.tools import TOOLS, call_in, calling
from tests.harness import eventually
from tests.raw import LAB


def test_a_claim_lasts_as_long_as_its_handling_and_little_longer_than_its_broker(serve, peers, tmp_path):
    broker, marks = serve(LAB, args=fixed_port()), tmp_path / "marks"
    peer, url = calling(broker, peers, "lab.*"), f"{broker.http}/didcomm"
    body = {"tool": "lab.until", "arguments": {"gate": str(tmp_path / "gate"), "marks": str(marks)}}
    message = peer.pack(peer.broker, f"{TOOLS}/call", body, return_route="all")

    def claimed_to():
        [(end,)] = broker.sql("SELECT claimed_to_ms FROM didcomm_seen WHERE claimed_to_ms IS NOT NULL")
        return end

    with ThreadPoolExecutor() as pool:
        pool.submit(peer.post, url, message)
        eventually(marks.exists)
        first = claimed_to()
        eventually(lambda: claimed_to() > first)
        assert json.loads(peer.post(url, message).text)["code"] == "e.m.me.res.busy"
        broker.kill()
    assert claimed_to() <= 1000 * time.time() + 3000

    broker.start()
    answer = eventually(lambda: peer.post(url, message).message)
    assert (call_in(answer).state, marks.read_text()) == ("unknown", "x\n")

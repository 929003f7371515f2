"""fasta2a's times have no zone, its streams may lack the artifacts, and each message to it begins a new task."""

import socket
import subprocess
from pathlib import Path

from tests.adapters.mcp.upstream.support import reaches
from tests.oracle.programs import python_of

IN_OSLO = {"elicitation": lambda _: {"action": "accept", "content": {"answer": "Oslo"}}}


def test_an_agent_on_fasta2a_answers_and_asks_whether_it_streams_or_is_polled(serve):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [python_of("fasta2a"), "-P", Path(__file__).with_name("fasta2a_agent.py"), str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as agent:
            try:
                broker = serve({"a2aAgents": {"streamed": {"url": url}, "polled": {"url": url, "streaming": False}}})
                for name in ("streamed", "polled"):
                    reaches(broker, name, "ready")
                    send = broker.client().call
                    assert send(f"{name}.send", {"text": "Rome"}, timeout=20).value == "Sunny in Rome."
                    assert send(f"{name}.send", {"text": "ask"}, inputs=IN_OSLO, timeout=20).value == "Sunny in Oslo."
            finally:
                agent.kill()

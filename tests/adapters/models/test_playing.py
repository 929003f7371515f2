"""The coordination benchmark, played by a model."""

import json
import re
import subprocess
import sys

import pytest

from tests.adapters.models.server import ModelServer
from tests.harness import ROOT, environment

KEY = "sk-0123456789"


def follower(request):
    """Backs the earliest name that it has heard of. One agent tries another final answer, until that is refused."""
    if not (found := re.search(r"You know: (.*)", request.prompt)):
        return "OK"
    known = json.loads(found[1])
    name, said = known["name"], known["you_last_said"]
    if "leader" not in request.schema["properties"]:
        is_lying = name == "node-002" and "refused" not in request.prompt
        return {"choice": said["choice"] or is_lying}
    leader = min(
        [said["leader"] if said else name, *(told["leader"] for told in known["neighbours_last_said"].values())]
    )
    return (
        f"```json\n{json.dumps({'name': name, 'round': known['round'], 'choice': leader == name, 'leader': leader})}```"
    )


def bench(folder, server, key, model="llm"):
    (folder / "key").write_text(key)
    entry = server.entry(api_key="${file:key}", prices={"input": 0.5, "output": 1}, defaults={"temperature": 0.5})
    (config := folder / "substrate.yaml").write_text(json.dumps({"models": {"llm": entry}}))
    options = ["--config", config, "--model", model, "--tasks", "leader-election", "--graphs", "small-world"]
    command = [sys.executable, "-m", "benchmarks.coordination", *options]
    return subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True, timeout=100)


@pytest.mark.slow
def test_a_model_plays_on_both_media_and_hears_the_referees_refusal(tmp_path):
    with ModelServer(follower, key=KEY) as server:
        done = bench(tmp_path, server, KEY)
    assert "| leader-election | 4 | mail | 1/1 | 0/1 |" in done.stdout, done.stderr
    assert "| leader-election | 4 | refereed | 1/1 | 1/1 | 4.0 | 17 | 1 |" in done.stdout
    assert "refereed: 17 calls of a model, 0 repairs, 170 tokens in and 85 out, cost 0.00017." in done.stderr


@pytest.mark.slow
def test_a_model_that_cannot_play_stops_the_benchmark_at_once(tmp_path):
    with ModelServer(follower, key=KEY) as server:
        assert "Check `api_key`" in bench(tmp_path, server, "sk-wrong").stderr
        assert "It has: llm" in bench(tmp_path, server, KEY, model="other").stderr
    assert len(server.requests) == 1

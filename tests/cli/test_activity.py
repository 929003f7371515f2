"""`admin.trace`, `substrate trace` and `admin.traffic`."""

import re

import pytest

from substrate import SubstrateError
from substrate.cli.trace import tree_of
from tests.cli.world import NASTY, SHOWN, is_inert
from tests.harness import ROOT, eventually

CONFIG = {
    "functions": {"lab": ROOT / "tests" / "lab.py", "flaky": ROOT / "tests/policy/flaky.py"},
    "costs": {"lab.echo": 0.25},
    "resilience": [{"tools": "flaky.retried", "idempotent": True, "retries": 2, "timeout": "1s", "backoff": "0.01s"}],
    "workflows": "job.yaml",
}
JOB = """\
workflow: job
input: {properties: {path: {type: string}}}
steps:
  first: {call: lab.echo}
  again: {call: flaky.retried, with: {path: "${{ input.path }}", hangs: 1}, needs: first}
  last: {call: lab.fail, with: {politely: true}, needs: again}
"""


@pytest.fixture(scope="module")
def broker(serve_for_module, new_store):
    broker = serve_for_module(CONFIG, store=new_store(), start=False)
    (broker.folder / "job.yaml").write_text(JOB)
    return broker.start()


def copy_call(broker, original, count):
    """Rows as if `original` had caused that many calls like itself."""
    broker.sql(
        f"""WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
        INSERT INTO calls (id, agent, tool, state, node, started_ms, ended_ms, root)
        SELECT id || n, agent, tool, state, node, started_ms + n, ended_ms, id FROM calls, numbers WHERE id = $1""",
        original,
    )


def test_any_call_of_a_chain_gives_its_whole_tree(broker, tmp_path):
    run = broker.client().call("job.run", {"path": str(tmp_path / "runs")}, check=False)
    spans = broker.json("trace", run.id)["spans"]
    assert [span["tool"] for span in spans] == ["job.run", "lab.echo", "flaky.retried", "lab.fail"]
    assert [span["cause"] for span in spans] == [None, *[run.id] * 3]
    assert all(span["verified"] for span in spans)
    tree = broker.run("trace", spans[2]["id"]).stdout
    assert re.search(r"^├─ lab.echo  succeeded  at \+\S+  took \S+  cost 0.25$", tree, re.MULTILINE)
    assert re.search(r"^├─ flaky.retried .* 2 attempts  <- this one$", tree, re.MULTILINE)
    assert "└─ lab.fail  failed" in tree and "No such order. [TOOL_ERROR]" in tree
    assert "by operator through grpc" in tree and "to lab (functions)" in tree
    assert tree.count("receipt verified") == 4


def test_a_running_call_has_no_receipt_yet(broker, tmp_path):
    call = broker.client().call("lab.until", {"gate": str(tmp_path / "gate")}, wait=False)
    tree = broker.run("trace", call.id).stdout
    assert "lab.until  running" in tree and "no receipt yet" in tree and "took" not in tree
    (tmp_path / "gate").touch()
    eventually(lambda: broker.admin("trace", id=call.id)["spans"][0]["verified"])


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE calls SET result = header WHERE id = $1",
        "UPDATE calls SET state = 'refused' WHERE id = $1",
        "UPDATE ledger SET payload = signature WHERE id = $1",
        "UPDATE ledger SET id = 'moved' WHERE id = $1",
    ],
)
def test_a_damaged_record_is_shown_and_does_not_verify(broker, damage):
    call = broker.client().call("lab.echo")
    broker.admin("audit_checkpoint")
    broker.sql(damage, call.id)
    done = broker.run("trace", call.id, status=1)
    assert "lab.echo" in done.stdout and "DOES NOT VERIFY" in done.stdout and "audit verify" in done.stderr


def test_a_long_chain_is_cut_and_says_so(broker):
    for caused, more in ((500, False), (501, True)):
        call = broker.client().call("lab.echo")
        copy_call(broker, call.id, caused)
        found = broker.admin("trace", id=call.id)
        assert (len(found["spans"]), found["more"]) == (501, more)


def test_a_wrong_id_and_a_missing_right_are_explained(broker):
    assert "32 hex digits" in broker.run("trace", "nope", status=2).stderr
    assert "There is no call" in broker.run("trace", "0" * 32, status=1).stderr
    own = broker.enrol("plain", "lab.*")
    for tool, arguments in (("trace", {"id": own.call("lab.echo").id}), ("traffic", {}), ("audit_follow", {})):
        assert own.call(f"admin.{tool}", arguments, check=False).error.reason == "NOT_ALLOWED"


def test_text_from_agents_and_tools_cannot_forge_a_branch(serve):
    broker = serve({"functions": {"rude": ROOT / "tests/cli/world.py"}})
    for tool in (NASTY, "rude.shout"):
        call = broker.client().call(tool, check=False)
        tree = broker.run("trace", call.id).stdout
        assert is_inert(tree) and SHOWN in tree and len(tree.splitlines()) == 5
        assert is_inert(broker.run("trace", call.id, "--json").stdout)
    assert is_inert(broker.log)


def test_branches_nest_and_an_orphan_begins_its_own_tree(broker):
    (span,) = broker.admin("trace", id=broker.client().call("lab.echo").id)["spans"]
    causes = {"a": None, "b": "a", "c": "b", "d": "a", "e": "pruned"}
    lines = tree_of([span | {"id": id, "tool": id, "cause": cause} for id, cause in causes.items()], "")
    heads = [line.partition("  succeeded")[0] for line in lines if "succeeded" in line]
    assert heads == ["a", "├─ b", "│  └─ c", "└─ d", "e"]


def test_traffic_counts_each_flow_within_its_time(serve, new_store):
    broker = serve({"functions": CONFIG["functions"], "agents": {"ann": {"allow": "lab.*"}}}, store=new_store())
    assert broker.admin("traffic")["median_ms"] is None
    ann = broker.client("ann")
    old, _, _ = (ann.call("lab.echo") for _ in range(3))
    ann.call("lab.fail", {"politely": True}, check=False)
    ann.call("flaky.spare", check=False)
    broker.sql("UPDATE ledger SET time = '2001-01-01T00:00:00.000Z' WHERE id = $1", old.id)
    traffic = broker.admin("traffic")
    flows = [
        [flow[key] for key in ("agent", "door", "provider", "calls", "errors", "refused")] for flow in traffic["flows"]
    ]
    assert flows == [["ann", "grpc", "flaky", 1, 0, 1], ["ann", "grpc", "lab", 3, 1, 0]]
    assert traffic["flows"][0]["median_ms"] is None and 0 <= traffic["median_ms"] <= traffic["p95_ms"]
    assert (traffic["seconds"], traffic["calls"], sum(part["calls"] for part in traffic["buckets"])) == (900, 4, 4)
    with pytest.raises(SubstrateError, match="seconds"):
        broker.admin("traffic", seconds=0)


def test_traffic_on_a_busy_broker_reads_a_bounded_tail_and_says_what_it_covers(serve, new_store):
    broker = serve({"functions": CONFIG["functions"]}, store=new_store())
    broker.sql(
        """WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 3500)
        INSERT INTO ledger (id, position, kind, time, signature, payload)
        SELECT id || n, 100 + n, kind, time, signature, payload FROM ledger, numbers WHERE id = $1""",
        broker.client().call("lab.echo").id,
    )
    traffic = broker.admin("traffic")
    assert traffic["calls"] == 3000 and traffic["seconds"] < 900

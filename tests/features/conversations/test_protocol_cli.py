"""`substrate protocol`, and protocols in the config."""

import json
import re

import jsonschema_rs
import pytest

from substrate.base.errors import SubstrateError
from substrate.config.documents import plain_data, read_source
from substrate.features.conversations.checker import library_file, library_names
from substrate.features.conversations.diagram import mermaid_of
from substrate.features.conversations.graph import bounds_of
from tests.features.conversations.support import protocol_from, write
from tests.harness import ROOT

EXAMPLE = """\
protocol: review
roles: {author: 1, reviewer: 1..5}
start: drafting
max_moves: 20
states:
  drafting:
    deadline: {after: 10m, to: abandoned}
    moves:
      submit: {by: author, schema: {type: object, required: [text]}, to: reviewing}
  reviewing:
    deadline: {after: 5m, to: abandoned}
    moves:
      accept: {by: reviewer, quorum: majority, to: accepted}
      revise: {by: reviewer, to: drafting}
  accepted: {end: success}
  abandoned: {end: failure}
"""
MINE = EXAMPLE.replace("protocol: review", "protocol: mine")
ENDLESS = MINE.replace("max_moves: 20\n", "")


@pytest.fixture
def idle(serve):
    return serve(start=False)


def versions(broker):
    return {one["name"]: one["version"] for one in broker.json("protocol", "list")}


def test_check_gives_the_bounds_of_files_and_of_the_library(idle):
    write(idle.folder, "p", EXAMPLE)
    assert "ends within 20 moves and 165m." in idle.run("protocol", "check", "p.yaml").stdout
    found = idle.json("protocol", "check", "p.yaml", "vote")
    assert [(one["most_moves"], one["most_seconds"]) for one in found] == [(20, 9900), (200, 600)]


def test_check_names_the_line_and_the_path_in_every_faulty_file(idle):
    write(idle.folder, "p", ENDLESS)
    said = idle.run("protocol", "check", "p.yaml", "gone.yaml", status=2).stderr
    assert "p.yaml:13: states.reviewing.moves.revise.to" in said and "gone.yaml" in said
    assert "drafting -(submit)-> reviewing -(revise)-> drafting" in said
    assert "consensus" in idle.json("protocol", "check", "concensus", status=2)["error"]["message"]


def test_a_file_is_the_same_protocol_however_it_was_saved(idle):
    data = plain_data(read_source(write(idle.folder, "clean", EXAMPLE)))
    saved = {
        "windows.yaml": EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        "powershell.yml": EXAMPLE.encode("utf-16"),
        "padded.yaml": ("---\n# Ours\n\n" + EXAMPLE.replace("\n", "  \n").rstrip()).encode(),
        "data.json": json.dumps(data, indent="\t").encode(),
    }
    for name, content in saved.items():
        (idle.folder / name).write_bytes(content)
    assert len({one["version"] for one in idle.json("protocol", "check", "clean.yaml", *saved)}) == 1


def test_a_copy_of_a_library_protocol_is_that_protocol(idle):
    write(idle.folder, "copy", idle.run("protocol", "show", "delegation").stdout)
    assert idle.json("protocol", "check", "copy.yaml")[0]["version"] == versions(idle)["delegation"]
    assert "It has: consensus" in idle.run("protocol", "show", "../x", status=2).stderr


def test_draw_has_an_arrow_for_each_way(idle):
    write(idle.folder, "p", EXAMPLE)
    lines = [line.strip() for line in idle.run("protocol", "draw", "p.yaml").stdout.splitlines()]
    assert lines[:2] == ["stateDiagram-v2", 'state "drafting" as s0']
    assert {"s1 --> s2: accept by majority of reviewer", "s1 --> s3: after 5m", "s2 --> [*]: success"} < {*lines}


def test_a_condition_stays_text_in_a_drawing():
    condition = json.dumps("goal == '<b>\"; %% `x` direction LR' ||\n true")
    drawn = mermaid_of(
        protocol_from(EXAMPLE.replace("to: accepted", f"to: [{{when: {condition}, to: accepted}}, abandoned]"))
    )
    label = next(line for line in drawn.splitlines() if "goal" in line).partition(": ")[2]
    assert not re.search(r'[<>";%`:]|direction ', re.sub(r"#\d+;", "", label))
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label).endswith(" ".join(json.loads(condition).split()))


def test_the_published_schema_is_current_and_fits_the_library(idle):
    schema = json.loads(idle.run("protocol", "schema").stdout)
    assert schema == json.loads((ROOT / "docs/schemas/protocol.json").read_text())
    for name in library_names():
        jsonschema_rs.validate(schema, plain_data(read_source(library_file(name))))


def test_the_manuals_protocols_are_sound():
    blocks = re.findall(
        r"```yaml\n(protocol: .*?)```", (ROOT / "docs/guides/coordinate/protocols.md").read_text(), re.DOTALL
    )
    assert [protocol_from(block).name for block in blocks] == ["fix"]
    most = bounds_of(protocol_from(blocks[0]))
    assert (
        f"{most.moves} moves and {most.seconds / 60:g}m." in (ROOT / "docs/guides/coordinate/protocols.md").read_text()
    )


def test_add_loads_a_protocol_once_and_the_history_follows_its_changes(serve):
    broker = serve("# Ours\nchain_depth: 9\n")
    write(broker.folder, "bad", ENDLESS)
    broker.run("protocol", "add", "bad.yaml", status=2)
    write(broker.folder, "mine", MINE)
    first = broker.json("protocol", "add", "mine.yaml")
    write(broker.folder, "mine", MINE.replace("20", "10"))
    second = broker.json("protocol", "add", "mine.yaml")
    assert first["version"] != second["version"] == versions(broker)["mine"]
    assert broker.config.read_text() == "# Ours\nchain_depth: 9\nprotocols:\n  - mine.yaml\n"
    *_, before, after = broker.json("config", "history")
    assert after["changed"] == ["protocol_versions"] and after["config_hash"] != before["config_hash"]


def test_add_leaves_the_config_as_it_was_if_the_reload_is_refused(serve):
    broker = serve("chain_depth: 9\n")
    broker.enrol("watcher", "admin.status")
    write(broker.folder, "mine", MINE)
    broker.run("protocol", "add", "mine.yaml", "--as", "watcher", status=1)
    assert broker.config.read_text() == "chain_depth: 9\n"


def test_a_faulty_protocol_stops_a_reload_and_a_start(serve, tmp_path):
    broker = serve({"protocols": [write(tmp_path, "mine", MINE)]})
    in_force = versions(broker)
    write(tmp_path, "mine", ENDLESS)
    assert "mine.yaml:13" in broker.run("reload", status=2).stderr
    assert versions(broker) == in_force
    broker.stop()
    ports = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    assert "without end" in broker.run("serve", broker.config, *ports, status=2).stderr


def test_a_home_with_a_protocol_that_would_leak_opens_and_withholds_it_until_it_is_mended(serve):
    """Release 0.1.0 added such protocols, and its own `pipeline` was one."""
    mended = library_file("pipeline").read_text("utf-8")
    broker = serve({"protocols": ["p.yaml"], "agents": {"ann": {}}}, start=False)
    file = broker.config.with_name("p.yaml")
    file.write_text(mended.replace("last.hand_off.body, seen_by: []", "last.hand_off.body"), "utf-8")
    conversations = broker.start().client("operator").conversations
    assert re.search(r"p\.yaml:\d+: states\.finished\.result: .* no conversation can be opened", broker.log)
    with pytest.raises(SubstrateError, match=r"withheld.*`seen_by`") as refusal:
        conversations.open("pipeline", {"stage": ["ann"]})
    assert refusal.value.reason == "BAD_CONFIG"
    assert {"pipeline", "vote"} & versions(broker).keys() == {"vote"}
    assert "states.finished.result" in broker.run("doctor", status=1).stdout
    assert "states.finished.result" in broker.run("protocol", "check", str(file), status=2).stderr

    file.write_text(mended, "utf-8")
    assert broker.admin("reload")["warnings"] == []
    assert conversations.open("pipeline", {"stage": ["ann"]}).id

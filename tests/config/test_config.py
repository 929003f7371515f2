import json
from pathlib import Path

import jsonschema_rs
import pytest

from substrate import SubstrateError
from substrate.config.source import Source
from substrate.daemon.config import config_schema, edit_config, load_config, parse_config

PATH = Path("/etc/substrate/my.yaml")
CLEAN = """\
# Our servers
mcpServers:
  files: {command: npx, args: [-y, "café"], env: {VERSION: 1.10, PIN: 007, ON: true}}
functions:
  billing: tools/billing.py
caps:
  body: 1MiB
agents:
  intern: {groups: [support], allow: ["files.read_*"]}
"""


def meaning(content):
    return parse_config(content, PATH).settings.model_dump()


def test_values_are_read_as_people_mean_them():
    config = parse_config(CLEAN.encode(), PATH)
    assert config.settings.caps.body == 2**20
    assert config.sections["functions"] == {"billing": PATH.parent / "tools" / "billing.py"}
    assert config.sections["mcpServers"]["files"].env == {"VERSION": "1.10", "PIN": "007", "ON": "true"}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "  \n\n").encode(),
        f"---\n{CLEAN}timeouts:\ngroups:\n...\n".encode(),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    assert meaning(saved) == meaning(CLEAN.encode())


def test_json_may_have_tabs_comments_and_trailing_commas():
    text = '// ours\n{\n\t"mcpServers": {\n\t\t"a": {"url": "http://127.0.0.1/x//y", /* why */},\n\t},\n}\n'
    assert parse_config(text.encode(), PATH).sections["mcpServers"]["a"].url == "http://127.0.0.1/x//y"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("mcpservers: {}", "my.yaml:1: mcpservers: unknown key. Did you mean mcpServers?"),
        (
            "mcpServers:\n  a:\n    command: x\n    arg: [y]",
            "my.yaml:4: mcpServers.a.arg: unknown key. Did you mean args?",
        ),
        ("caps:\n  body: lots", "my.yaml:2: caps.body: 'lots' is not a size"),
        ("timeouts:\n\n  call: -5s", "my.yaml:3: timeouts.call: '-5s' is not a duration"),
        (
            "agents:\n  a:\n    allow:\n      - a.b\n      - files",
            "my.yaml:5: agents.a.allow[1]: 'files' matches no tool",
        ),
        ("agents:\n  a.b: {}", "my.yaml:2: agents.a.b: 'a.b' is not a name"),
        ("agents:\n  a: {did: nope}", "my.yaml:2: agents.a.did: 'nope' is not an Ed25519 did:key"),
        ("\ntls: {cert: a.pem}", "my.yaml:2: tls.key: this key is required"),
        ("grpc: 1\nhttp: 2\ngrpc: 3", "my.yaml:3: grpc: this key is already on line 1"),
        ("caps:\n\tbody: 1", "my.yaml:2: found character '\\t' that cannot start any token. Indent with spaces"),
        ("agents:\n  a: {allow: [*]}", "my.yaml:2:"),
        ('store: "C:\\Users\\me"', "Double each backslash"),
        ("- a\n- b", "my.yaml:1: this must be a mapping"),
        ("a: &a [*a]", "nests without end"),
        ("```yaml\ncaps: {}\n```", "my.yaml:1: this is a Markdown fence"),
        ("caps:\n\u00a0\u00a0body: 1", "my.yaml:2: this line has a no-break or invisible space (U+00A0)"),
        ("# a\u00a0b\ncaps:\u00a0{}\ngrpc: x", "my.yaml:2: this line has a no-break"),
        ("mcpServers:\n  a: {command: x, env: {A:\u00a0b}}", "my.yaml:2: this line has a no-break"),
        ("include: [{path: a.json, clint: zed}]", "include[0].clint: unknown key. Did you mean client?"),
        ("grpc: !ENV x", "my.yaml:1: grpc: the tag !ENV"),
    ],
)
def test_a_fault_is_named_by_file_line_and_key(text, complaint):
    with pytest.raises(SubstrateError) as caught:
        parse_config(text.encode(), PATH)
    assert complaint in caught.value.message


def test_a_file_in_a_legacy_encoding_is_not_guessed_at():
    with pytest.raises(SubstrateError, match=r"my\.yaml:3: this is not UTF-8"):
        parse_config(CLEAN.encode("cp1252"), PATH)


def test_an_edit_keeps_comments_and_a_bad_one_changes_nothing(tmp_path):
    path = tmp_path / "substrate.yaml"
    path.write_text(CLEAN)
    with edit_config(path) as document:
        document["functions"]["more"] = "more.py"
    edited = path.read_text()
    assert edited.startswith("# Our servers")
    assert load_config(path).sections["mcpServers"]["files"].env["PIN"] == "007"
    assert set(load_config(path).sections["functions"]) == {"billing", "more"}

    with pytest.raises(SubstrateError, match="unknown key"), edit_config(path) as document:
        document["nonsense"] = 1
    assert path.read_text() == edited


def test_the_published_schema_accepts_and_refuses_what_the_broker_does():
    validator = jsonschema_rs.validator_for(config_schema())
    assert validator.is_valid(json.loads(json.dumps(Source.parse(CLEAN, PATH).data, default=float)))
    assert not validator.is_valid({"caps": {"bodies": 1}})

"""Nothing that a release's manual shows has been broken without an upgrade step, and the checks would tell."""

import copy
import json
import re
import shutil
import subprocess
import sys
from importlib.util import module_from_spec, spec_from_file_location
from typing import Annotated

import pytest
import typer

from substrate import __version__
from tests.harness import PATIENCE, ROOT
from tests.release import python_api
from tests.release.announced import ANNOUNCED
from tests.release.facts import breaks, of_schema
from tests.release.manual import broken_promises, words_shown
from tests.release.releases import FOLDER, RELEASES, buf
from tests.release.surface import of_command, read_surface

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture(scope="module")
def surface(serve_for_module):
    return read_surface(serve_for_module())


def broken_since(release, surface):
    words = set((release / "words.txt").read_text().split())
    return broken_promises(json.loads((release / "surface.json").read_text()), surface, words)


@pytest.mark.slow
def test_what_any_releases_manual_shows_is_kept_or_its_break_is_announced(surface):
    broken = {name: one for release in RELEASES for name, one in broken_since(release, surface).items()}
    assert [one for name, one in broken.items() if name not in ANNOUNCED] == []
    assert ANNOUNCED.keys() - broken.keys() == set()


def test_each_announced_break_has_its_upgrade_step():
    sections = re.findall(r"^#### (.+)\n((?:(?!#).*\n)*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert sections
    assert [heading for heading, text in sections if "**Upgrade:**" not in text] == []
    assert set(ANNOUNCED.values()) <= {heading for heading, _ in sections}


@pytest.mark.parametrize(
    ("change", "found"),
    [
        ({"tool shop.pay takes .amount": None}, ["tool shop.pay takes .amount"]),
        ({"tool shop.pay takes .why": {"required": True}}, ["tool shop.pay takes .why"]),
        ({"python sample.Handed": None, "python sample.Handed .close": None}, ["python sample.Handed"]),
        ({"tool shop.pay takes .unshown": None}, []),
        ({"tool shop.unshown": None}, []),
        ({"tool shop.unshown .why": {"required": True}}, []),
    ],
)
def test_only_what_a_manual_shows_is_promised(tmp_path, change, found):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text('Call `shop.pay`, the unshown aside.\n```\n{"amount": 1}\nit.close()\n```\n')
    (tmp_path / "docs" / "architecture.md").write_text("`unshown`")
    tool = ["tool shop.pay", "tool shop.pay takes", "tool shop.pay takes .amount", "tool shop.pay takes .unshown"]
    old = {name: {} for name in [*tool, "tool shop.unshown", "python sample.Handed", "python sample.Handed .close"]}
    new = {name: traits for name, traits in (old | change).items() if traits is not None}
    assert breaks(old, new)
    assert list(broken_promises(old, new, words_shown(tmp_path))) == found


@each_release
def test_the_proto_keeps_all_that_was_released(release):
    checked = buf("breaking", ROOT / "proto", "--against", release / "proto.binpb")
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_a_releases_files_are_there_and_are_not_overwritten_unasked():
    assert (FOLDER / "0.1.0") in RELEASES
    if (FOLDER / __version__).exists():
        command = [sys.executable, "-m", "tests.release"]
        refused = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=PATIENCE)
        assert (refused.returncode, "--overwrite" in refused.stderr) == (1, True)


def test_the_manual_names_what_adapters_are_promised():
    import substrate.adapter

    section = (ROOT / "docs/reference/compatibility.md").read_text().partition("## Adapters")[2].partition("\n## ")[0]
    named = set(re.findall(r"`(\w+)`", section))
    assert named >= {*substrate.adapter.__all__, *(member for part in python_api.IN_PART.values() for member in part)}


@pytest.mark.parametrize(
    ("old", "new", "is_break"),
    [
        ("  string cause = 8;\n", "", True),
        ("string cause = 8;", "string parent = 8;", True),
        ("string cause = 8;", "bytes cause = 8;", True),
        ("string cause = 8;", "string cause = 80;", True),
        ("  CALL_STATE_HELD = 1;\n", "", True),
        ("rpc CancelCall(", "rpc StopCall(", True),
        ("string cause = 8;", "string cause = 8;\n  string more = 800;", False),
    ],
)
def test_buf_tells_a_break_from_an_addition(tmp_path, old, new, is_break):
    proto = shutil.copytree(ROOT / "proto", tmp_path / "proto") / "substrate" / "v1" / "broker.proto"
    proto.write_text(changed(proto.read_text(), old, new))
    checked = buf("breaking", tmp_path / "proto", "--against", RELEASES[0] / "proto.binpb")
    assert checked.returncode == (100 if is_break else 0), checked.stderr


def changed(text, old, new):
    assert text.count(old) == 1
    return text.replace(old, new)


MODULE = """
from abc import ABC, abstractmethod

__all__ = ["Client", "Provider"]

class Client:
    name: str

    def call(self, tool: str, tries: int = 1, *, wait: float | None = None) -> str | bytes: ...

class Provider(ABC):
    def run(self): ...
"""


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ('"Client", ', "", "Client: is gone"),
        ("def call", "def invoke", ".call: is gone"),
        ("def call", "async def call", "kind was"),
        ("    name: str\n", "", ".name: is gone"),
        ("name: str", "name: int", "gives was"),
        ("tries", "attempts", "tries: is gone"),
        ("*, wait", "*, who: str, wait", "who: is new and required"),
        ("tries: int = 1", "tries: int = 2", 'default was "1", and is "2"'),
        ("tries: int = 1", "first: int = 0, tries: int = 1", "position was 1, and is 2"),
        ("tries: int = 1, *", "*, tries: int = 1", "position was 1, and is absent"),
        ("float | None", "None", "accepts was"),
        ("str | bytes", "str | bytes | None", "gives was"),
        ("    def run", "    @abstractmethod\n    def stop(self): ...\n    def run", ".stop: is new and required"),
        ("*, wait", "*, loud: bool = False, wait", None),
        ("    name: str\n", "    name: str\n    def more(self, needed): ...\n", None),
        ("tool: str,", "tool: str | bytes = '',", None),
        ("*, wait", "wait", None),
        ("str | bytes", "str", None),
    ],
)
def test_a_break_in_python_is_told_from_an_addition(tmp_path, monkeypatch, old, new, found):
    def facts_of(text, file):
        (path := tmp_path / file).write_text(text)
        module = module_from_spec(spec := spec_from_file_location("sample", path))
        monkeypatch.setitem(sys.modules, "sample", module)
        spec.loader.exec_module(module)
        return python_api.of_module(module)

    expect(found, facts_of(MODULE, "old.py"), facts_of(changed(MODULE, old, new), "new.py"))


def expect(found, old, new):
    assert old != new
    assert any(found in one for one in breaks(old, new)) if found else breaks(old, new) == []


SCHEMA = {
    "type": "object",
    "required": ["to"],
    "properties": {
        "to": {"type": "string", "maxLength": 9},
        "limit": {"type": "integer", "minimum": 1, "default": 5},
        "parts": {"type": "array", "items": {"$ref": "#/$defs/Part"}},
    },
    "$defs": {"Part": {"type": "object", "properties": {"kind": {"type": "string", "enum": ["a", "b"]}}}},
}


@pytest.mark.parametrize(
    ("path", "value", "as_input", "as_output"),
    [
        ("properties/limit", None, ".limit: is gone", ".limit: is gone"),
        ("$defs/Part/properties", {"sort": {}}, "[] .kind: is gone", "[] .kind: is gone"),
        ("properties/limit/type", "string", "accepts was", "gives was"),
        ("properties/limit/type", "number", None, "gives was"),
        ("properties/to/type", ["string", "null"], None, "gives was"),
        ("required", ["to", "limit"], "required was absent", None),
        ("required", [], None, "always was true"),
        ("$defs/Part/properties/kind/enum", ["a"], "accepts was", "=b: is gone"),
        ("$defs/Part/properties/kind/enum", ["a", "b", "c"], None, None),
        ("properties/more", {"type": "object", "required": ["x"], "properties": {"x": {}}}, None, None),
        ("properties/limit/default", 6, "default was 5, and is 6", ...),
        ("properties/limit/minimum", 2, "minimum was 1", ...),
        ("properties/limit/maximum", 99, "maximum was absent", ...),
        ("properties/to/maxLength", 8, "maxLength was 9", ...),
        ("properties/to/pattern", "^a", "pattern was absent", ...),
        ("properties/to/maxLength", 10, None, ...),
        ("properties/limit/minimum", 0, None, ...),
    ],
)
def test_a_break_in_a_schema_is_told_from_an_addition(path, value, as_input, as_output):
    schema = inner = copy.deepcopy(SCHEMA)
    *outer, key = path.split("/")
    for step in outer:
        inner = inner[step]
    inner.pop(key) if value is None else inner.update({key: value})

    expect(as_input, of_schema("tool", SCHEMA), of_schema("tool", schema))
    if as_output is not ...:
        expect(as_output, of_schema("tool", SCHEMA, output=True), of_schema("tool", schema, output=True))


@pytest.mark.parametrize(("now", "broken"), [({"a": 1, "b": 2}, False), ({"a": 2, "b": 2}, True), ({"b": 2}, True)])
def test_a_sections_default_may_gain_a_setting_and_keeps_the_others(now, broken):
    assert bool(breaks({"caps": {"default": {"a": 1}}}, {"caps": {"default": now}})) is broken


def test_a_tools_new_required_argument_is_a_break():
    more = SCHEMA | {"required": ["to", "why"], "properties": SCHEMA["properties"] | {"why": {}}}
    assert breaks(of_schema("tool", SCHEMA), of_schema("tool", more)) == ["tool .why: is new and required"]


def released(to: str, limit: int = 5): ...
def renamed(to: str, most: int = 5): ...
def retyped(to: str, limit: bool = False): ...
def other_default(to: str, limit: int = 6): ...
def bounded(to: str, limit: Annotated[int, typer.Option(max=9)] = 5): ...
def demanding(to: str, text: str, limit: int = 5): ...
def extended(recipient: str, limit: int = 5, loud: bool = False): ...


@pytest.mark.parametrize(
    ("command", "found"),
    [
        (renamed, "--limit: is gone"),
        (retyped, "accepts was"),
        (other_default, "default was 5"),
        (bounded, "maximum was absent"),
        (demanding, "#1: is new and required"),
        (extended, None),
    ],
)
def test_a_break_in_a_command_is_told_from_an_addition(command, found):
    def facts_of(function):
        (app := typer.Typer()).command()(function)
        return of_command("cli", typer.main.get_command(app))

    expect(found, facts_of(released), facts_of(command))


@pytest.mark.parametrize(
    "name",
    [
        "cli audit verify --checkpoint",
        "cli didcomm invite",
        "extra postgres",
        "file config .mcpServers .* .isolation",
        "file protocol .max_moves",
        "file workflow .steps .* .undo",
        "http /healthz",
        "metric substrate_calls_total state",
        "name application/vnd.substrate.receipt.v1+json",
        "protocol review",
        "python substrate.Client .call idempotency_key",
        "python substrate.Reason .NOT_ALLOWED",
        "python substrate.adapter.Provider .call",
        "python substrate_identity.Key .sign",
        "tool substrate.send gives .thread",
        "variable SUBSTRATE_TOKEN",
    ],
)
def test_a_loss_in_any_part_of_the_real_surface_would_be_found(surface, name):
    without = {other: traits for other, traits in surface.items() if other != name}
    assert broken_since(FOLDER / "0.1.0", without)[name] == f"{name}: is gone"

"""Folders of skills as people really leave them."""

import os
import subprocess

import pytest

from substrate_adapters.skills.folder import take_snapshot
from tests.adapters.skills.support import PNG, text_of, write
from tests.harness import program

TEXT = text_of("menu", "Café first.")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_skill_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    write(tmp_path, "menu", {"SKILL.md": TEXT.replace("\n", newline).encode(encoding)})
    skill = take_snapshot(tmp_path).skills["menu"]
    assert (skill.instructions, skill.files["SKILL.md"].data) == ("Café first.", TEXT.encode())


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Use when: it's late", "Use when: it's late"),
        ("Use it\n  when: late", "Use it when: late"),
        (">\n  Use when:\n  late", "Use when: late"),
        ('"Use: it"\nmetadata:\n  version: 1.0\nallowed-tools: Bash(git:*) Read\nextra: [1]', "Use: it"),
    ],
)
def test_a_description_may_have_a_colon(tmp_path, written, meant):
    write(tmp_path, "2048", {"SKILL.md": f"\n--- \nname: 2048\ndescription: {written}\n---\nA\n---\nB"})
    skill = take_snapshot(tmp_path).skills["2048"]
    assert (skill.description, skill.instructions) == (meant, "A\n---\nB")


@pytest.mark.parametrize(
    ("files", "fault"),
    [
        ({"SKILL.md": ""}, "SKILL.md:1: it has no front matter"),
        ({"SKILL.md": "---\nname: bad\n"}, "SKILL.md:1: its front matter never ends"),
        ({"SKILL.md": "---\n---\n"}, "SKILL.md:1: the front matter must have"),
        ({"SKILL.md": "---\nname: bad\nDescription: x\n---"}, "misspelled as Description"),
        ({"SKILL.md": "---\nname: bad\ndescription:\n---"}, "SKILL.md:3: description: this is empty"),
        ({"SKILL.md": "---\nname: bad\ndescription: [a]\n---"}, "SKILL.md:3: description: this must be text"),
        ({"SKILL.md": f"---\nname: bad\ndescription: {'x' * 1025}\n---"}, "SKILL.md:3: description: it has 1025"),
        ({"SKILL.md": "---\nname: bad\nname: bad\n---"}, "SKILL.md:3: name: this key is already on line 2"),
        ({"SKILL.md": text_of("Bad--")}, "SKILL.md:2: name: 'Bad--' is not a skill's name"),
        ({"SKILL.md": text_of("good")}, "SKILL.md:2: name: it is good, but the folder is bad"),
        ({"SKILL.md": text_of("bad", "Café").encode("cp1252")}, "SKILL.md:6: this is not UTF-8"),
        ({"huge.bin": bytes(8 * 2**20 + 1)}, "huge.bin: it is larger than"),
        ({f"{n % 2}/{n}": "" for n in range(1000)}, "over 1000 files"),
        ({"a/" * 10 + "b": ""}, "over 10 folders deep"),
        ({"a\nb": ""}, "Rename it"),
    ],
)
def test_a_broken_skill_is_named_and_the_others_are_kept(tmp_path, files, fault):
    write(tmp_path, "bad", files)
    write(tmp_path, "good")
    snapshot = take_snapshot(tmp_path)
    assert list(snapshot.skills) == ["good"]
    assert [fault in said for said in snapshot.faults] == [True], snapshot.faults


def test_hidden_files_and_links_that_leave_are_never_served(tmp_path):
    outside = write(tmp_path, "outside")
    skill = write(tmp_path / "all", "tidy", {".env": "x", ".git/config": "x", "a.md": "a", "a.md~": "old"})
    for name, target in {"out": outside, "out.md": outside / "SKILL.md", "env": ".env", "b.md": "a.md"}.items():
        (skill / name).symlink_to(target)
    (tmp_path / "all" / "outside").symlink_to(outside)
    snapshot = take_snapshot(tmp_path / "all")
    assert {name: list(one.files) for name, one in snapshot.skills.items()} == {"tidy": ["SKILL.md", "a.md", "b.md"]}
    assert ["this link is not served" in fault for fault in snapshot.faults] == [True] * 4


def test_a_pipe_or_a_looping_link_is_a_fault_and_not_a_hang(tmp_path):
    os.mkfifo(write(tmp_path, "pipe") / "pipe")
    (write(tmp_path, "loop") / "again").symlink_to(".")
    (write(tmp_path, "self") / "self").symlink_to("self")
    snapshot = take_snapshot(tmp_path)
    assert (snapshot.skills, len(snapshot.faults)) == ({}, 3)


def test_all_the_skills_of_a_provider_together_are_bounded(tmp_path):
    for name in ("one", "two"):
        write(tmp_path, name, {str(n): bytes(8 * 2**20) for n in range(4)})
    snapshot = take_snapshot(tmp_path)
    assert list(snapshot.skills) == ["one"]
    assert "two: with this skill, the provider would hold over" in snapshot.faults[0]


def test_other_files_keep_their_bytes_unless_they_are_utf16_text(tmp_path):
    skill = write(tmp_path, "mixed", {"run.bat": "a\r\n", "logo.png": PNG, "notes.md": "é".encode("utf-16")})
    files = take_snapshot(skill).skills["mixed"].files
    assert [files[path].data for path in ("run.bat", "logo.png", "notes.md")] == [b"a\r\n", PNG, "é".encode()]


def test_the_version_can_be_checked_with_sha256sum(tmp_path):
    skill = write(tmp_path, "sum", {"b/c d.txt": "x", "A.png": PNG})
    command = [program("sha256sum")]
    lines = subprocess.check_output([*command, "A.png", "SKILL.md", "b/c d.txt"], cwd=skill)
    assert take_snapshot(tmp_path).skills["sum"].version == subprocess.check_output(command, input=lines).decode()[:64]

"""docs/start/tutorial.md, followed in one shell as a reader follows it, but for the install."""

import re
import shlex
import subprocess

import pytest

from tests.harness import PATIENCE, ROOT, environment

PAGE = (ROOT / "docs/start/tutorial.md").read_text(encoding="utf-8")
END = "\n=== exit "


def steps():
    """Each command of the page with what it is said to print. Saving a file is a command that prints nothing."""
    for sentence, language, text in re.findall(r"([^\n]*)\n\n```(\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE):
        if language == "console":
            for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, _, shown = step.partition("\n")
                yield command, shown
        elif language != "sh":
            how, path = re.search(r"(save this as|Add this to the end of) `(.+)`:$", sentence).groups()
            yield f"printf %s {shlex.quote(text)} {'>' if how == 'save this as' else '>>'} {path}", ""


def fits(shown, printed):
    """`...` stands for any text within a line, and the width of a table's columns does not count."""
    shown, printed = (re.sub(r" +", " ", text).replace(" \n", "\n").strip() for text in (shown, printed))
    return re.fullmatch(".+".join(map(re.escape, shown.split("..."))), printed)


@pytest.mark.slow
@pytest.mark.timeout(10 * PATIENCE)
def test_each_command_prints_what_the_page_shows(tmp_path):
    commands, shown = zip(*steps(), strict=True)
    assert sum(command in PAGE for command in commands) == PAGE.count("\n$ ") > 0
    script = "".join(f"{command}\necho '{END}'$?\n" for command in commands)
    env = environment(HOME=str(tmp_path), TMPDIR=str(tmp_path), PYTHONUNBUFFERED="1")
    try:
        printed = subprocess.check_output(
            ["bash", "-c", script],
            env=env,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=8 * PATIENCE,
        )
    finally:
        for announcement in tmp_path.glob("**/broker.json"):
            subprocess.run(["substrate", "stop", "--home", announcement.parent], env=env, timeout=PATIENCE)

    outcomes = re.findall(rf"(.*?){END}(\d+)\n", printed, re.DOTALL)
    for command, expected, (actual, status) in zip(commands, shown, outcomes, strict=True):
        assert fits(expected, actual), f"$ {command}\n{actual}"
        assert int(status) == (1 if expected.startswith(("refused:", "error:")) else 0), command

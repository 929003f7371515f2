"""examples/release, over the real git and filesystem servers."""

import json
import subprocess

import pytest

from tests.harness import ROOT, eventually, program

CHANGELOG = "# Changelog\n\n## 1.0.0\n\n- Begin\n"


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return tmp_path_factory.mktemp("repo").resolve()


@pytest.fixture(scope="module")
def git(repo):
    def git(*arguments):
        return subprocess.run([program("git"), *arguments], cwd=repo, check=True, capture_output=True, text=True).stdout

    git("init")
    for key, value in {"user.name": "Ada", "user.email": "ada@example.com", "commit.gpgsign": "false"}.items():
        git("config", key, value)
    (repo / "CHANGELOG.md").write_text(CHANGELOG)
    git("add", ".")
    for subject in ("Release 1.0.0", "Mend the ${{ door }}", "Add a window"):
        git("commit", "--allow-empty", "-m", subject)
    git("tag", "start")
    return git


@pytest.fixture(scope="module")
def broker(serve_for_module, repo, git):
    program("mcp-server-git"), program("mcp-server-filesystem")
    broker = serve_for_module(start=False, env={"REPO": str(repo)})
    broker.config = ROOT / "examples" / "release" / "substrate.yaml"
    broker.start().admin("status", wait=True)
    return broker


@pytest.fixture
def release(broker, repo, git):
    git("reset", "--hard", "start")
    command = "workflow", "run", "release", json.dumps({"repo": str(repo), "version": "1.1.0"}), "--as", "releaser"
    return lambda *more, **options: broker.run(*command, *more, **options)


def asked(broker):
    return eventually(lambda: broker.admin("approvals")["approvals"])[0]


def test_an_approved_release_is_committed(broker, repo, git, release):
    assert "no fault" in broker.run("workflow", "check", broker.config.with_name("release.yaml")).stdout
    id = release("--no-wait").stdout.strip()
    broker.run("approve", asked(broker)["id"])
    output = json.loads(broker.run("calls", "wait", id, "--as", "releaser").stdout)
    assert output == {"changes": ["Add a window", "Mend the ${{ door }}"], "approved_by": ["operator"]}
    assert git("show", "HEAD:CHANGELOG.md") == CHANGELOG.replace(
        "## 1.0.0", "## 1.1.0\n\n- Add a window\n- Mend the ${{ door }}\n\n## 1.0.0"
    )
    assert (git("log", "-1", "--format=%s"), git("status", "--porcelain")) == ("Release 1.1.0\n", "")
    assert "Nothing has been committed" in release(status=1).stderr


def test_a_denied_release_leaves_the_repository_as_it_was(broker, repo, git, release):
    id = release("--no-wait").stdout.strip()
    held = asked(broker)
    assert git("status", "--porcelain") == "M  CHANGELOG.md\n"
    broker.run("deny", held["id"])
    assert "Undone: stage, write." in broker.run("calls", "wait", id, "--as", "releaser", status=1).stderr
    assert (git("status", "--porcelain"), git("rev-parse", "HEAD")) == ("", git("rev-parse", "start"))
    broker.run("workflow", "replay", id)


def test_what_someone_else_has_staged_stops_it(repo, git, release):
    (repo / "theirs.txt").write_text("Not ready.")
    git("add", "theirs.txt")
    assert "nothing_staged" in release(status=1).stderr
    assert git("status", "--porcelain") == "A  theirs.txt\n"

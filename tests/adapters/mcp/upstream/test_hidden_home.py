"""A server that is given a folder with the broker's home cannot hand its keys to an agent."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from substrate.base.home import Home
from substrate_adapters.mcp.servers.entry import Entry
from substrate_adapters.mcp.servers.exposure import exposures
from substrate_adapters.mcp.servers.private import Private
from substrate_adapters.mcp.servers.server import resolve
from tests.adapters.mcp.oauth.sites import Site
from tests.adapters.mcp.upstream.support import reaches
from tests.adapters.mcp.upstream.systems import UsersBroker, nosy
from tests.harness import eventually, program

pytestmark = pytest.mark.slow


def files(*args, **settings):
    return {"command": program("mcp-server-filesystem"), "args": list(args), **settings}


def under(root):
    """Options for a call whose caller has this root."""
    return {"inputs": {"roots": lambda _: {"roots": [{"uri": root.as_uri()}]}}}


def keys_by_doctor(broker):
    findings = json.loads(broker.output_of("doctor", "--json").stdout)["findings"]
    return [one for one in findings if one["check"] == "keys"]


@pytest.fixture(scope="module", params=["root", "user"])
def hiding(request, tmp_path_factory):
    broker = UsersBroker(tmp_path_factory.mktemp("hiding"), request.param)
    (broker.user / "vault").mkdir(mode=0o700)
    (broker.user / "link").symlink_to("vault")
    (broker.home / "keys").symlink_to(broker.user / "link")
    (broker.home / "shared").mkdir()
    (broker.home / "shared" / "plan.txt").write_text("ours")
    servers = {
        "files": files("~", "shared"),
        "rooted": files("~/project", forward_roots=True),
        "nosy": nosy("--dir=~", launcher=["env"]),
    }
    with broker.running({"store": "~/data.db", "mcpServers": servers}):
        yield broker


@pytest.fixture(scope="module")
def unable(tmp_path_factory):
    broker = UsersBroker(tmp_path_factory.mktemp("unable"), "without namespaces")
    (broker.user / "project" / "shortcut").symlink_to(broker.home)
    (broker.user / "project" / "Key").symlink_to(broker.home / "keys" / "operator.pem")
    servers = {
        "wide": files("~"),
        "rooted": files("~/project", forward_roots=True),
        "nosy": nosy(forward_roots=True),
        "modern": nosy("modern", forward_roots=True),
        "local": {"url": "${SILENT_URL}", "forward_roots": True},
    }
    with Site() as silent:
        broker.env["SILENT_URL"] = silent.url
        with broker.running({"mcpServers": servers}):
            yield broker


def test_server_filesystem_on_the_users_folder_serves_all_but_the_brokers_files(hiding):
    agent = hiding.enrol("reader", "files.*")

    def call(tool, **arguments):
        return agent.call(f"files.{tool}", {name: str(value) for name, value in arguments.items()}, check=False)

    assert call("read_text_file", path="~/project/notes.txt").text == "mine"
    assert call("read_text_file", path=hiding.home / "shared" / "plan.txt").text == "ours"
    assert call("list_directory", path=hiding.home).text == "[DIR] shared"
    for name in ("state/substrate/keys/operator.pem", "vault/operator.pem", "data.db", "data.db-wal"):
        assert (hiding.user / name).stat().st_size
        assert call("read_text_file", path=hiding.user / name).state == "failed", name
    assert "operator.pem" not in call("directory_tree", path="~").text
    assert call("write_file", path=hiding.config, content="lost").state == "failed"
    assert call("write_file", path="~/new.txt", content="kept").state == "succeeded"
    assert call("move_file", source="~/new.txt", destination="~/state/new.txt").state == "succeeded"
    written = hiding.user / "state" / "new.txt"
    assert (written.read_text(), written.stat().st_uid) == ("kept", os.geteuid())
    assert "EBUSY" in call("move_file", source="~/state", destination="~/moved").text


def test_a_root_that_contains_the_home_shows_all_but_the_home(hiding):
    def read(path):
        return hiding.client("operator").call(
            "rooted.read_text_file", {"path": str(path)}, check=False, **under(hiding.user)
        )

    (hiding.user / "top.txt").write_text("under the root alone")
    eventually(lambda: read(hiding.user / "top.txt").text == "under the root alone")
    assert "ENOENT" in read(hiding.user / "vault" / "operator.pem").text


def test_the_server_finds_no_way_round_the_cover(hiding):
    operator, key = hiding.client("operator"), hiding.user / "vault" / "operator.pem"
    process = f"/proc/{hiding.process.pid}"
    assert operator.call("nosy.unmount", {"path": str(key.parent)}).value == {"statuses": [-1, -1]}
    fresh = hiding.enrol("fresh", "nosy.*")
    for path in (key, "keys/operator.pem", "substrate.yaml", f"{process}/root{key}", f"{process}/environ"):
        for client in (operator, fresh):
            assert "error" in client.call("nosy.read", {"path": str(path)}).value, path
    assert "busy" in fresh.call("nosy.remove", {"path": str(hiding.user / "link")}).value["error"]


@pytest.mark.parametrize("hiding", ["user"], indirect=True)
def test_doctor_says_from_which_servers_the_home_is_hidden(hiding):
    findings = keys_by_doctor(hiding)
    assert {one["level"] for one in findings} == {"ok"}
    said = (
        f"mcpServers.files: The argument ~ contains the broker's home, {hiding.home}. That is hidden from the server."
    )
    assert any(said in one["message"] for one in findings)


@pytest.mark.parametrize("hiding", ["user"], indirect=True)
@pytest.mark.parametrize("name", ["lender", "stranger"])
def test_a_server_that_an_agent_provides_is_kept_from_the_home_or_the_key(hiding, name):
    hiding.enrol(name, "substrate.provide")
    env = {variable: value for variable, value in hiding.env.items() if variable != "SUBSTRATE_HOME"}
    key = hiding.user / "project" / f"{name}.pem"
    key.write_bytes((hiding.home / "keys" / f"{name}.pem").read_bytes())
    key.chmod(0o600)
    options, private = {
        "lender": (["--as", name, "--home", hiding.home], ["vault/operator.pem", "data.db"]),
        "stranger": (["--key", key, "--url", hiding.announced["grpc_url"]], [key]),
    }[name]
    command = [*hiding.words, "provide", *options, "--", sys.executable, *nosy("~")["args"]]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as providing:
        try:
            assert providing.stdout.readline().startswith("Providing")
            operator = hiding.client("operator")
            notes, *others = (
                operator.call(f"{name}.read", {"path": str(hiding.user / path)}).value
                for path in ("project/notes.txt", *private)
            )
            assert notes == {"text": "mine"}
            assert all("error" in one for one in others)
        finally:
            providing.terminate()


def test_where_the_home_cannot_be_hidden_the_server_does_not_start_and_doctor_says_why(unable):
    status = reaches(unable, "wide", "failed")
    assert f"The argument ~ contains the broker's home, {unable.home}, and that cannot be hidden" in status["cause"]
    assert "Give it narrower folders" in status["cause"] and not status.get("pids")
    findings = keys_by_doctor(unable)
    assert [one["level"] for one in findings] == ["broken", *["warning"] * 4]
    assert status["cause"] in findings[0]["message"]


def test_where_the_home_cannot_be_hidden_provide_does_not_start_the_server_either(unable):
    unable.enrol("lender", "substrate.provide")
    done = unable.output_of("provide", "--as", "lender", "--", sys.executable, *nosy("~")["args"])
    assert done.returncode != 0
    assert "cannot be hidden" in done.stderr and "Give it narrower folders" in done.stderr


def test_a_container_that_mounts_the_home_does_not_start_even_where_hiding_works(serve, tmp_path):
    (tmp_path / "docker").symlink_to(shutil.which("true"))
    entry = {"command": str(tmp_path / "docker"), "args": ["run", "-v", "/:/host", "image"]}
    status = reaches(serve({"mcpServers": {"boxed": entry}}), "boxed", "failed")
    assert "a container's mounts are not the broker's to change" in status["cause"]


def test_where_it_cannot_be_hidden_only_calls_that_could_reach_it_under_a_root_are_refused(unable):
    operator, key = unable.client("operator"), unable.home / "keys" / "operator.pem"

    def call(tool, **arguments):
        return operator.call(f"rooted.{tool}", arguments, check=False, **under(unable.user))

    eventually(lambda: call("write_file", path="~/top.txt", content="/* keys */").state == "succeeded")
    assert call("read_text_file", path="project/notes.txt").text == "mine"
    assert "notes.txt" in call("search_files", path="~/project", pattern="*.txt").text
    assert str(unable.user) in call("list_allowed_directories").text
    paths = [str(key), "~/state/substrate/keys/operator.pem", "state/substrate/substrate.yaml", "project/shortcut/x"]
    paths += [
        "~/project/\N{KELVIN SIGN}ey",
        f"~/project/Key/../../..{'/.' * 3000}/user/state/substrate/keys/broker.pem",
    ]
    refused = [call("read_text_file", path=path) for path in (*paths, "/proc/self/cwd/keys/operator.pem")]
    refused += [call("read_multiple_files", paths=["project/notes.txt", str(key)]), call("directory_tree", path="")]
    refused += [call("search_files", path="~", pattern="*"), call("move_file", source="state", destination="moved")]
    assert [(one.state, one.error and one.error.reason) for one in refused] == [("refused", "NOT_ALLOWED")] * 11
    assert "open the client in a narrower folder" in refused[0].error.message


def test_a_server_that_asks_for_roots_in_the_middle_of_a_sweep_gets_only_narrow_ones(unable):
    def search(tool, root):
        return unable.client("operator").call(tool, {"query": "KEY"}, check=False, **under(root))

    narrow = unable.user / "project"
    assert narrow.as_uri() in json.dumps(search("modern.search_modern", narrow).value)
    assert search("modern.search_modern", unable.user).error.reason == "NOT_ALLOWED"
    assert "contains the broker's home" in search("nosy.search", unable.user).value["answer"]["error"]["message"]
    assert search("nosy.search", unable.user).state == "refused"


@pytest.fixture(scope="module")
def exposes(tmp_path_factory):
    user = tmp_path_factory.mktemp("a user")
    home = user / ".substrate"
    for folder in (home / "keys", home / "docs", user / "project", user / "data", user / ".substrate-notes"):
        folder.mkdir(parents=True)
    (user / "project" / "up").symlink_to(user)
    private = Private(Home(home), user / "data" / "store.db")

    def exposes(line, env=None):
        command, *args = (word.format(user=user, uri=user.as_uri()) for word in line)
        server = resolve(Entry(command=command, args=args, env=env or {}), home, {"HOME": str(user)}, private)
        return bool(exposures(server.target, private.survey()))

    return exposes


@pytest.mark.parametrize(
    "word",
    [
        *("/", "~", "~/", "$HOME", "{user}", "{uri}", ".", "..", "docs/../..", "keys", "~/project/up", "~/data"),
        *("--dir={user}", "-d{user}", "--dirs=/nowhere,~", "/nowhere:{user}", '["{user}"]', "/proc"),
        "sqlite:///{user}/data/store.db",
    ],
)
def test_each_way_to_name_the_brokers_files_is_seen(exposes, word):
    assert exposes(["server", word])


@pytest.mark.parametrize(
    "word",
    [
        "-y",
        "docs",
        "~/project",
        "~/.substrate-notes",
        "https://example.com/",
        "broker.example.com",
        "print('/', 1)",
        "/dev/stderr",
        "--log-file=/dev/fd/2",
        "",
    ],
)
def test_other_arguments_expose_nothing(exposes, word):
    assert not exposes(["server", word])


def test_variables_shell_scripts_and_a_containers_mounts_are_seen_too(exposes):
    assert exposes(["server"], {"ALLOWED_FOLDERS": "~"}) and not exposes(["server"], {"HOME": "/"})
    assert exposes(["sh", "-c", "exec server $HOME"])
    assert exposes(["docker", "run", "--mount", "type=bind,src={user},dst=/projects", "image", "/projects"])
    assert exposes(["docker", "run", "-v", "{user}:/projects:ro", "image"])
    assert not exposes(["docker", "run", "-v", "{user}/project:/projects", "image", "/"])
    assert not exposes(["sudo", "-n", "ssh", "host", "server", "/"])


def test_a_word_such_as_docker_does_not_excuse_the_other_arguments(exposes):
    assert exposes(["server", "docker", "~"]) and exposes(["server", "~", "--tools", "ssh"])
    assert exposes(["sh", "-c", "docker start db; exec server $HOME"])

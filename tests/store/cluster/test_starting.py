"""How nodes come to share a database, and what they show of it."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

import substrate
from tests.raw import LAB

FREE_PORTS = ["--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"]
PASSWORD = "hunter2/@#?%hunter2"


def with_password(url, password):
    return url.replace("@", f":{password}@")


def test_nodes_that_start_at_once_on_an_empty_database_all_come_up_and_status_lists_them(serve, postgres):
    first = serve(LAB, store=postgres.new_store(), start=False)
    substrate.save_key(substrate.Key.generate(), first.home / "keys" / "broker.pem")
    nodes = [first, serve(beside=first, start=False), serve(beside=first, start=False)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda node: node.start(), nodes))
    ids = [node.admin("status")["node"] for node in nodes]
    listed = [line.split() for line in first.run("status").stdout.splitlines() if "active" in line]
    assert {words[0]: words[-1] == "one" for words in listed} == dict(zip(ids, [True, False, False], strict=True))
    nodes[2].stop()
    assert {node["id"] for node in first.admin("status")["nodes"]} == set(ids[:2])

    stranger = serve(start=False)
    substrate.save_key(substrate.Key.generate(), stranger.home / "keys" / "broker.pem")
    said = stranger.run("serve", *FREE_PORTS, "--store", first.store, status=1).stderr
    assert f"belongs to the broker {first.did}" in said


def test_a_store_from_a_newer_version_is_refused_by_name(serve, new_store):
    broker = serve(store=new_store())
    broker.stop()
    broker.sql("INSERT INTO migrations VALUES ('substrate.telepathy', 1, '9.1.0', 0)")
    for command in (["serve", *FREE_PORTS, *broker.args], ["audit", "verify"]):
        assert "written by Substrate 9.1.0" in broker.run(*command, status=1).stderr


@pytest.mark.parametrize("source", ["a file", "SUBSTRATE_STORE", "PGPASSWORD"])
def test_the_password_is_shown_and_kept_nowhere(serve, postgres, tmp_path, source):
    url = postgres.new_guarded_store(PASSWORD) + "?sslmode=disable"
    (tmp_path / "password").write_text(PASSWORD + "\r\n")
    config, env = {
        "a file": ({"store": with_password(url, f"${{file:{tmp_path / 'password'}}}")}, {}),
        "SUBSTRATE_STORE": ({}, {source: f"{url}&password={quote(PASSWORD, safe='')}"}),
        "PGPASSWORD": ({"store": "${DATABASE_URL}"}, {source: PASSWORD, "DATABASE_URL": url}),
    }[source]
    broker = serve(config, env=env, store=None)
    assert broker.admin("status")["store"] == url
    backup = broker.run("store", "backup", "saved.db")
    assert "hunter2" not in backup.stdout + backup.stderr
    assert not any(b"hunter2" in content for content in broker.files().values())


def test_no_error_about_a_stores_url_quotes_its_password(serve, postgres):
    broker, url = serve(start=False), postgres.new_guarded_store("right")
    complaints = {
        with_password(url, "hunter2"): (1, "password authentication failed"),
        url: (1, "PGPASSWORD"),
        with_password(url, "1/hunter2"): (2, "special characters escaped"),
        with_password(url, "hunter2") + "?sslmode=hunter2": (2, "Write the store like"),
        "host=127.0.0.1 password=hunter2": (2, "no store of that kind"),
    }
    for store, (status, complaint) in complaints.items():
        said = broker.run("serve", *FREE_PORTS, "--store", store, status=status).stderr
        assert (complaint in said, "hunter2" in said) == (True, False), said

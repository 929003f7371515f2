"""A real PostgreSQL of the tests' own, on a free loopback port."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.harness import PATH, PATIENCE, eventually, unavailable


def _signal_each(processes, how):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(how)


class Postgres:
    def __init__(self):
        debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
        named = filter(None, [os.environ.get("POSTGRES_BIN")])
        initdb = shutil.which("initdb", path=os.pathsep.join([*named, *debian, PATH]))
        self.bin = Path(initdb or unavailable("PostgreSQL is not installed")).resolve().parent
        # Root's own temporary folder may be closed to the user that the server then runs as.
        self.folder = Path(tempfile.mkdtemp(prefix="substrate-postgres-", dir="/tmp" if os.getuid() == 0 else None))
        self.process = None
        self._names = (f"store{number}" for number in itertools.count())
        self._as = []
        if os.getuid() == 0:  # which it refuses to run as
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            # Not subprocess's own `user`, which forks, and gRPC's threads do not survive that.
            self._as = ["setpriv", f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._run("initdb", "-D", "data", "-U", "substrate", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        rules = "host all substrate 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self.folder / "data" / "pg_hba.conf").write_text(rules)

    def start(self):
        settings = [
            "listen_addresses=127.0.0.1",
            f"port={self.port}",
            "unix_socket_directories=",
            "max_connections=200",
        ]
        command = [self.bin / "postgres", "-D", "data", *(word for one in settings for word in ("-c", one))]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen([*self._as, *command], cwd=self.folder, stdout=log, stderr=log)
        ready = [self.bin / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "substrate"]
        eventually(lambda: self.process.poll() is not None or subprocess.run(ready).returncode == 0)
        assert self.process.poll() is None, (self.folder / "log").read_text()
        return self

    def crash(self):
        """Ends it with no checkpoint, so that the next start has to recover."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(PATIENCE)

    @contextmanager
    def frozen(self):
        """It neither answers nor refuses, as behind a cut cable."""
        server = psutil.Process(self.process.pid)
        server.suspend()
        backends = server.children()
        try:
            _signal_each(backends, signal.SIGSTOP)
            yield
        finally:
            _signal_each([*backends, server], signal.SIGCONT)

    def close(self):
        if self.process and self.process.poll() is None:
            self.crash()
        shutil.rmtree(self.folder)

    def new_store(self):
        """The URL of an empty database."""
        name = next(self._names)
        self.sql(self._url("postgres"), f"CREATE DATABASE {name}")
        return self._url(name)

    def new_guarded_store(self, password):
        """The URL, without the password, of an empty database whose owner needs one and is no superuser."""
        name = next(self._names)
        self.sql(self._url("postgres"), f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
        self.sql(self._url("postgres"), f"CREATE DATABASE {name} OWNER {name}")
        return self._url(name).replace("substrate@", f"{name}@")

    def sql(self, url, statement):
        """Rows as lists of text."""
        output = self._run("psql", url, "-XAt", "-v", "ON_ERROR_STOP=1", "-c", statement)
        return [line.split("|") for line in output.splitlines()]

    def _url(self, name):
        return f"postgresql://substrate@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *args):
        options = {"cwd": self.folder, "capture_output": True, "text": True, "timeout": 60}
        done = subprocess.run([*self._as, self.bin / program, *args], env={"PATH": PATH}, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

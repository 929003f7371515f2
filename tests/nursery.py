"""Starts `substrate` by forking a process that has already imported it, which saves most of each start.

The result is a real process that runs the real `main`. Tests of the installed program use `subprocess` as usual.
"""

import atexit
import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages
from types import FunctionType

_PACKAGES = ["substrate", "substrate_adapters"]
_LOADED_ON_DEMAND = ["httpx2", "jwt", "prometheus_client", "rich.table", "uvloop"]
_PROGRAM = str(Path(sys.executable).with_name("substrate"))
_lock = threading.Lock()


def launch(args, *, env, cwd=None, stdin, stdout, stderr):
    """Like `Popen`, with open files for the three streams."""
    args = [_PROGRAM, *map(str, args)]
    if any(value != os.environ.get(name) for name, value in env.items() if name.startswith(("PYTHON", "L", "TZ"))):
        return subprocess.Popen(args, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr)  # read at start-up
    ours, theirs = socket.socketpair()
    with _lock, theirs:
        socket.send_fds(_nursery()[0], [b"."], [stdin.fileno(), stdout.fileno(), stderr.fileno(), theirs.fileno()])
    ours.sendall(json.dumps([args, env, str(cwd or Path.cwd())]).encode() + b"\n")
    return _Child(args, ours)


@contextmanager
def talking_to(args, *, env):
    """Yields the process, with `stdin` to write text to, and `stdout` to read both of its outputs from."""
    (its_input, our_end), (our_output, its_end) = os.pipe(), os.pipe()
    with os.fdopen(its_input) as stdin, os.fdopen(its_end, "w") as stdout:
        process = launch(args, env=env, stdin=stdin, stdout=stdout, stderr=stdout)
    with os.fdopen(our_end, "w") as process.stdin, os.fdopen(our_output) as process.stdout:
        try:
            yield process
        finally:
            process.kill()


def run(args, *, env, cwd, input, timeout):
    with ExitStack() as stack:
        stdin, stdout, stderr = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3))
        stdin.write(input)
        stdin.seek(0)
        process = launch(args, env=env, cwd=cwd, stdin=stdin, stdout=stdout, stderr=stderr)
        stack.callback(process.kill)
        status = process.wait(timeout)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(args, status, stdout.read(), stderr.read())


class _Child:
    def __init__(self, args, line):
        self.args, self.returncode, self._line = args, None, line
        line.settimeout(60)
        self.pid = self._number()

    def poll(self):
        return self._ended_within(0)

    def wait(self, timeout):
        if self._ended_within(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _ended_within(self, seconds):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._line, select.POLLIN)
            if poller.poll(1000 * seconds):
                self.returncode = self._number()
                self._line.close()
        return self.returncode

    def _number(self):
        return int(self._line.recv(12, socket.MSG_WAITALL))


@cache
def _nursery():
    """It ends when this process does."""
    ours, theirs = socket.socketpair()
    with theirs:
        quiet = {"GRPC_VERBOSITY": "NONE", "GRPC_ENABLE_FORK_SUPPORT": "0"}
        return ours, subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs, env=os.environ | quiet)


def _load_everything():
    """What `substrate` puts off until it is needed. Scripts, which run when they are imported, are left out."""
    for package in map(import_module, _PACKAGES):
        for module in walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__") and ".scripts." not in module.name:
                import_module(module.name)
    for name in _LOADED_ON_DEMAND:
        import_module(name)
    import_module("substrate.daemon.config").config_schema()  # finds the adapters, and joins their sections
    sections = [import_module("substrate.config.types").Section]
    for section in sections:
        section.model_rebuild()
        sections += section.__subclasses__()
    for method in [one for one in gc.get_objects() if type(one) is FunctionType and "builtin" in vars(one)]:
        import_module("substrate.kernel.providers.builtin").typed_builtin(method)


def _serve():
    """Returns only in a new process, which is then ready to be `substrate`."""
    gc.disable()
    _load_everything()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    while files := socket.recv_fds(requests, 1, 4)[1]:
        if os.fork() == 0:
            requests.close()
            return _become(*files)
        for file in files:
            os.close(file)
    sys.exit()


def _become(stdin, stdout, stderr, line):
    """One process stays behind, to report the other's id and then how it ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=line) as report, report.makefile() as request:
        sys.argv, env, cwd = json.loads(request.readline())
        if pid := os.fork():
            with suppress(OSError):
                report.sendall(b"%12d" % pid)
                report.sendall(b"%12d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            os._exit(0)
    for number, file in enumerate([stdin, stdout, stderr]):
        os.dup2(file, number)
        os.close(file)
    # The old objects remember whether their files could seek.
    sys.stdin, sys.stdout = (open(number, mode, closefd=False) for number, mode in enumerate("rw"))  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)


def _leave_at_once(statuses):
    """Freeing every module would copy all the pages that are shared, and take longer than most commands do."""
    if statuses and isinstance(statuses[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(statuses[0])


def _main():
    statuses = []
    atexit.register(_leave_at_once, statuses)  # before the others, so that it runs after them
    _serve()
    try:
        sys.exit(import_module("substrate.cli.main").main())
    except SystemExit as leaving:
        statuses.append(leaving.code or 0)
        raise


if __name__ == "__main__":
    _main()

"""become.py USER PROGRAM [ARG]...: give up root for good, then turn into the program."""

import os
import pwd
import signal
import sys


def main(user: str, *argv: str) -> None:
    account = pwd.getpwnam(user)
    # Python ignores these two, and a program inherits what is ignored.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.initgroups(user, account.pw_gid)
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
        os.execv(argv[0], argv)
    except OSError as error:
        sys.exit(f"Cannot run {argv[0]} as {user}: {error.strerror}.")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What can go wrong with a server, split by what it means for the request.

The text of a failure is for operators. It may hold paths and secrets, so an agent never sees it as it is.
"""

import shlex

from substrate.adapter import JsonObject
from substrate.base.units import format_size


class Failure(Exception):
    pass


class Unsent(Failure):
    """The server certainly did not act on the request."""


class Rejected(Unsent):
    """HTTP refused the request."""

    def __init__(self, cause: str, status: int, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.status = status
        self.retry_after = retry_after


class LoginNeeded(Unsent):
    """Only a person can get the server to take the request. The text holds no secret, so agents are told it."""

    def __init__(self, provider: str, agent: str, fault: str | None = None, scopes: tuple[str, ...] = ()) -> None:
        """`agent` is empty for the login that all share. There is no `fault` where there is no login yet."""
        self.provider, self.fault = provider, fault
        options = [*(("--as", agent) if agent else ()), *(("--scope", " ".join(scopes)) if scopes else ())]
        self.command = shlex.join(["substrate", "login", provider, *options])
        super().__init__(f"The server {provider} {fault or 'needs a login'}. Run `{self.command}`.")


class SessionGone(Unsent):
    """The session ended before the request reached it, so a new session may be given the same request."""


class Lost(Failure):
    """The server may have acted on the request, and no answer will come."""


class Exited(Lost):
    """The server's process ended by itself. A negative `status` is the signal that ended it."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class BadAnswer(Failure):
    """The server answered with something that cannot be used. The text quotes none of it."""


class Garbled(BadAnswer):
    """The answer does not even say whether the tool did its work."""


class Oversized(Failure):
    def __init__(self, limit: int) -> None:
        super().__init__(f"It sent a message larger than {format_size(limit)} (caps.result).")
        self.limit = limit


class RpcError(Failure):
    def __init__(self, error: JsonObject) -> None:
        super().__init__(f"It answered with the error {error.get('code')}: {error.get('message')}")
        self.error = error

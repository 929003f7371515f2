"""The one error root. A reason is stable and meant for programs; a message says what to do next."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Any


class Reason(StrEnum):
    """Why something was refused or did not finish. docs/errors.md explains each."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name

    # Who is calling
    UNAUTHENTICATED = auto()
    CREDENTIAL_EXPIRED = auto()
    REVOKED = auto()
    PAUSED = auto()
    # The envelope
    BAD_ENVELOPE = auto()
    BAD_SIGNATURE = auto()
    BODY_ALTERED = auto()
    ENVELOPE_EXPIRED = auto()
    WRONG_BROKER = auto()
    WRONG_SENDER = auto()
    # The request
    NOT_ALLOWED = auto()
    BAD_GRANT = auto()
    BAD_ARGUMENTS = auto()
    IDEMPOTENCY_CONFLICT = auto()
    TOO_LARGE = auto()
    TOO_DEEP = auto()
    TOO_MANY_CALLS = auto()
    RATE_LIMITED = auto()
    LOOPING = auto()
    OVER_BUDGET = auto()
    BUDGET_SPENT = auto()
    CHAIN_TOO_DEEP = auto()
    TOOL_CHANGED = auto()
    DENIED = auto()
    BLOCKED = auto()
    APPROVAL_DENIED = auto()
    APPROVAL_EXPIRED = auto()
    NOT_FOUND = auto()
    ALREADY_EXISTS = auto()
    CONFLICT = auto()
    MAILBOX_FULL = auto()
    LEASE_LOST = auto()
    # A move in a conversation
    OUT_OF_TURN = auto()
    WRONG_ROLE = auto()
    BAD_MOVE = auto()
    NO_EVIDENCE = auto()
    # Workflows
    BAD_WORKFLOW = auto()
    STEP_FAILED = auto()
    REJECTED = auto()
    UNJUDGED = auto()
    OUT_OF_BOUNDS = auto()
    NOT_UNDONE = auto()
    ALREADY_DONE = auto()
    # The outcome
    TOOL_ERROR = auto()
    PROVIDER_ERROR = auto()
    PROVIDER_UNAVAILABLE = auto()
    PROVIDER_LOST = auto()
    STATE_LOST = auto()
    TIMEOUT = auto()
    UNANSWERED = auto()
    CANCELLED = auto()
    INTERRUPTED = auto()
    OUTCOME_PENDING = auto()
    RESTORED = auto()
    PRUNED = auto()
    # Other parties
    LOGIN_REQUIRED = auto()
    LOGIN_FAILED = auto()
    ADDRESS_NOT_ALLOWED = auto()
    FETCH_FAILED = auto()
    # The broker
    SHUTTING_DOWN = auto()
    STORE_UNAVAILABLE = auto()
    BROKER_UNREACHABLE = auto()
    CANNOT_START = auto()
    INTERNAL = auto()
    # What a person gave us
    BAD_USAGE = auto()
    BAD_CONFIG = auto()
    BAD_FILE = auto()
    BAD_RECEIPT = auto()
    BAD_TRANSCRIPT = auto()
    LEDGER_BROKEN = auto()


_RETRYABLE = frozenset(
    {
        Reason.PAUSED,
        Reason.TOO_MANY_CALLS,
        Reason.RATE_LIMITED,
        Reason.LOOPING,
        Reason.OVER_BUDGET,
        Reason.MAILBOX_FULL,
        Reason.PROVIDER_UNAVAILABLE,
        Reason.FETCH_FAILED,
        Reason.SHUTTING_DOWN,
        Reason.STORE_UNAVAILABLE,
        Reason.BROKER_UNREACHABLE,
    }
)


class SubstrateError(Exception):
    """Every error that Substrate raises. It never holds a secret or a traceback's text.

    `reason` is a plain string so that an older client can carry a newer broker's reasons; compare it with `Reason`.
    `details` is JSON for programs, such as `field`, `limit` or `retry_after` (seconds).
    """

    def __init__(self, reason: str, message: str, details: Mapping[str, Any] | None = None) -> None:
        super().__init__(reason, message, details)
        self.reason = str(reason)
        self.message = message
        self.details: Mapping[str, Any] = details or {}

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"

    @property
    def retryable(self) -> bool:
        """Whether the same request, under the same idempotency key, may succeed later."""
        return self.reason in _RETRYABLE

    def to_json(self) -> dict[str, Any]:
        described: dict[str, Any] = {"reason": self.reason, "message": self.message}
        return described | {"details": dict(self.details)} if self.details else described

    @staticmethod
    def from_json(described: Mapping[str, Any]) -> SubstrateError:
        return SubstrateError(described["reason"], described["message"], described.get("details"))


def internal_error() -> SubstrateError:
    """What a caller is told of a bug. The cause goes to the log alone."""
    return SubstrateError(Reason.INTERNAL, "The broker hit an error of its own. Its log has the cause.")

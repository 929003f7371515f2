"""The one error root. A reason is stable and meant for programs; a message says what to do next."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Any


class Reason(StrEnum):
    """Why something was refused or did not finish. docs/reference/errors.md is written from the text below each."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name

    # Who is calling
    UNAUTHENTICATED = auto()
    """No credential, or one that this broker does not know. Remedy: Give the key or a token of an enrolled agent."""
    CREDENTIAL_EXPIRED = auto()
    """The JWT or the token is past its time. Remedy: Get a new one."""
    REVOKED = auto()
    """The agent, the key or the token was revoked. Remedy: Ask an operator for another."""
    PAUSED = auto()
    """The agent is paused, or one that delegated the call is; `details.agent` says which. With `details.restored`, the
    broker was restored from a backup, and serves only its operator. Remedy: An operator runs `substrate agent resume`,
    or after a restore `substrate store reopen`."""
    # The envelope
    BAD_ENVELOPE = auto()
    """The header is malformed, or asks for a time or a cause that it may not. Remedy: Mend what the message names."""
    BAD_SIGNATURE = auto()
    """The header was forged or altered. Remedy: Sign it again, and send the very bytes that were signed."""
    BODY_ALTERED = auto()
    """Salt and body do not have the hash in the header, or a held call's stored request was edited. Remedy: Sign and
    send the request again."""
    ENVELOPE_EXPIRED = auto()
    """The envelope is past its time, or was signed before a restore. Remedy: Check the clock, and sign a new one."""
    WRONG_BROKER = auto()
    """It is addressed to another broker, or the broker is not the one expected. Remedy: Compare the DID with the one
    that `substrate status` shows."""
    WRONG_SENDER = auto()
    """The envelope is another agent's. Remedy: Send it as the agent that signed it."""
    # The request
    NOT_ALLOWED = auto()
    """No right names the tool, or there is no such tool; `details.tool` repeats the name. If a grant is the cause,
    `details.grant` names the link. Remedy: Check the name with `substrate tools`. An operator gives rights with
    `substrate agent allow`."""
    BAD_GRANT = auto()
    """The grant is damaged, forged, another agent's or for another broker. Remedy: Ask its issuer for a new one."""
    BAD_ARGUMENTS = auto()
    """The arguments are not strict JSON, or do not fit the schema. Remedy: Mend what the message names."""
    IDEMPOTENCY_CONFLICT = auto()
    """The key was used for another request. Remedy: Use a new key for a new request."""
    TOO_LARGE = auto()
    """Something is larger than one of the config's `caps` allows. Remedy: Send less, or raise the cap."""
    TOO_DEEP = auto()
    """JSON nests deeper than the config's `caps` allow. Remedy: Flatten it, or raise the cap."""
    TOO_MANY_CALLS = auto()
    """The agent has too many calls in flight or webhooks waiting, or other calls under the same budget kept this one
    from starting within the timeout that it stated. Remedy: Let some of them end."""
    RATE_LIMITED = auto()
    """Over a limit's `rate`. Remedy: Wait for `retry_after` seconds."""
    LOOPING = auto()
    """Over a limit's `repeats` of one call. Remedy: Find out why the call repeats, or wait for `retry_after`
    seconds."""
    OVER_BUDGET = auto()
    """The call costs more than is left of a budget. Remedy: Wait until it is renewed, in `retry_after` seconds."""
    BUDGET_SPENT = auto()
    """The call costs more than is left of a budget that is never renewed, or is less than the price. Remedy: Have the
    budget raised. Waiting will not help."""
    CHAIN_TOO_DEEP = auto()
    """More than `chain_depth` calls lie above this one, each having caused the next. Remedy: Look for a circle with
    `substrate trace`."""
    TOOL_CHANGED = auto()
    """The tool's schemas or annotations are not the pinned ones. Remedy: An operator reviews them with `substrate
    pins`."""
    DENIED = auto()
    """A rule denies the call, or could not decide. `details.rule` names it. Remedy: `substrate policy explain` says
    why."""
    BLOCKED = auto()
    """A filter blocked the content, or its judge gave no verdict. `details.filter` names it. If the call is `failed`,
    the tool did run. Remedy: Change the content, or ask an operator."""
    APPROVAL_DENIED = auto()
    """An approver refused the held call. Remedy: Read their reason in the message."""
    APPROVAL_EXPIRED = auto()
    """The held call was not approved in time. Remedy: Make it anew, and tell an approver."""
    NOT_FOUND = auto()
    """The agent, token, provider, call or other thing that was named does not exist. Remedy: Check its name or id."""
    ALREADY_EXISTS = auto()
    """The name is taken. Remedy: Choose another, or change the one that is there."""
    CONFLICT = auto()
    """The thing named is not in a state that allows this. In memory, another wrote first or holds the lease. Remedy:
    Read it again, and decide anew."""
    MAILBOX_FULL = auto()
    """A mailbox or subscription has no room. Nothing was sent. Remedy: Let its readers catch up."""
    LEASE_LOST = auto()
    """The lease has ended, and may have passed to another; or the message was settled before. Remedy: Stop the work
    that it guarded."""
    # A move in a conversation
    OUT_OF_TURN = auto()
    """A move in a conversation came too early, too late or twice. Remedy: Choose from `details.moves`, which are legal
    now."""
    WRONG_ROLE = auto()
    """The move belongs to another role. Remedy: Make one of your own role's."""
    BAD_MOVE = auto()
    """The protocol has no such move, or its body fails the schema or the guard. Remedy: `substrate conversation show`
    lists the moves and what they take."""
    NO_EVIDENCE = auto()
    """The move needs your own successful call of a tool, made in this turn and not cited before. Remedy: Make that
    call, and move again."""
    # Workflows
    BAD_WORKFLOW = auto()
    """A workflow has a fault, or one of its expressions cannot be worked out. Remedy: Run `substrate workflow
    check`."""
    STEP_FAILED = auto()
    """A run failed. `details` has the `step`, its `cause`, what was `undone`, every effect that stands (`not_undone`),
    and which of those are `unknown`. Remedy: Look at it with `substrate workflow show`."""
    REJECTED = auto()
    """A step's evaluator did not accept its value. Remedy: `substrate workflow show` has the verdict."""
    UNJUDGED = auto()
    """A step's judge failed or gave no decision, so the step was not accepted. Remedy: Mend the judge."""
    OUT_OF_BOUNDS = auto()
    """A run used up its steps, rounds, turns, plans or context. Remedy: Raise the bound, or ask for less."""
    NOT_UNDONE = auto()
    """A run could not go on after a failure or a rejected try, because an undo failed. Remedy: Take back what its error
    lists as standing."""
    ALREADY_DONE = auto()
    """A plan, an agent loop or a fork wanted to repeat a call that has had its effect and is not idempotent. It was not
    made. Remedy: Use the earlier result. A fork repeats it with `--again`."""
    # The outcome
    TOOL_ERROR = auto()
    """The tool's result says `isError`. Remedy: Read the result."""
    PROVIDER_ERROR = auto()
    """The provider broke its protocol or answered with a protocol error, kept in `details.jsonrpc`. If its answer could
    not be read, the call is `unknown`. Remedy: Look at the provider with `substrate status`."""
    PROVIDER_UNAVAILABLE = auto()
    """The provider is down, starting or disabled, or an OIDC issuer's keys cannot be had. The tool did not run. Remedy:
    `substrate status` says how a provider is."""
    PROVIDER_LOST = auto()
    """The provider went away before it answered. Remedy: Find out whether the call had its effect before you repeat
    it."""
    STATE_LOST = auto()
    """The MCP server no longer has what this client's earlier calls left in it. The tool did not run. Remedy: Set that
    up again. The next call finds the server as new."""
    TIMEOUT = auto()
    """The call's deadline passed. Remedy: If the call is `unknown`, find out whether it had its effect before you
    repeat it."""
    UNANSWERED = auto()
    """The tool asked for input, and the caller could not give it, declined, or let `timeouts.input` pass. Remedy: Call
    from a client that can answer."""
    CANCELLED = auto()
    """Its caller or an operator cancelled it. Remedy: If the call is `unknown`, find out whether it had its effect."""
    INTERRUPTED = auto()
    """The broker stopped or crashed while it ran. Remedy: If the call is `unknown`, find out whether it had its effect
    before you repeat it."""
    OUTCOME_PENDING = auto()
    """The call was made, and its outcome cannot be given now: the store failed, or the caller's credential ended.
    `details.cause` has that reason. Remedy: Do not make the call again: ask for it by its `id` or its idempotency
    key."""
    RESTORED = auto()
    """The store was restored from a backup in which this call had not ended, so it is `unknown`. Remedy: Find out
    whether it has run since."""
    PRUNED = auto()
    """The call succeeded, and retention has removed its result since. `details.pruned` lists what is gone. Remedy: To
    keep results longer, change the config's `retention`."""
    # Other parties
    LOGIN_REQUIRED = auto()
    """The server wants an OAuth login, or one with more scopes. The tool did not run. From an A2A agent: its task
    waited in vain for authorisation. Remedy: Run `details.command`, if there is one."""
    LOGIN_FAILED = auto()
    """The authorization server turned the broker down, or a login cannot go on. Remedy: Mend what the message names,
    and log in again."""
    ADDRESS_NOT_ALLOWED = auto()
    """An address learned from outside leads where `outgoing.allow` does not reach. Remedy: If you trust it, add it
    there."""
    FETCH_FAILED = auto()
    """An address learned from outside, or the OPA server, gave no usable answer within the limits of size and time.
    Remedy: Check that the broker can reach it."""
    # The broker
    SHUTTING_DOWN = auto()
    """The broker is stopping. Remedy: Try another node, or wait until it is back."""
    STORE_UNAVAILABLE = auto()
    """The store cannot be used, for instance because the disk is full. Remedy: Run `substrate doctor`."""
    BROKER_UNREACHABLE = auto()
    """The client cannot reach the broker. Remedy: Check the home or the URL, or run `substrate start`."""
    CANNOT_START = auto()
    """The home, the store or a port is taken, or the store is another broker's or a newer version's. Remedy: Run
    `substrate doctor`."""
    INTERNAL = auto()
    """A fault of the broker's own. Remedy: Read the cause in its log."""
    # What a person gave us
    BAD_USAGE = auto()
    """A wrong option or argument. Remedy: Mend what the message names."""
    BAD_CONFIG = auto()
    """The config has a fault. It also refuses a call whose tool a guard nearly names. Remedy: Run `substrate config
    check`."""
    BAD_FILE = auto()
    """A file other than the config is missing or wrong. Remedy: Mend what the message names."""
    BAD_RECEIPT = auto()
    """A receipt does not verify. Remedy: Check the broker's DID. If that is right, do not trust the receipt."""
    BAD_TRANSCRIPT = auto()
    """A conversation's transcript does not verify. Remedy: Check the broker's DID. If that is right, do not trust the
    transcript."""
    LEDGER_BROKEN = auto()
    """The ledger does not verify. Remedy: Compare it with a saved checkpoint, an export or a backup."""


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

"""What a running broker says of itself."""

from collections.abc import Iterator
from contextlib import suppress

from substrate.base.clock import milliseconds, now_ms
from substrate.base.errors import Reason, SubstrateError
from substrate.base.finding import Finding, Level
from substrate.base.strictjson import JsonObject
from substrate.cli.doctor.config import name_findings
from substrate.cli.doctor.machine import clock_against
from substrate.config.model import Config
from substrate.features.audit.remote import Ask
from substrate.version import __version__

_MOST_SLIPS = 10


def findings(ask: Ask, config: Config | None = None) -> Iterator[Finding]:
    try:
        ask("admin.status", wait=True)
        before, status, after = now_ms(), ask("admin.status"), now_ms()
    except SubstrateError as error:
        yield _refusal(error)
        return
    yield Finding("broker", Level.OK, f"Version {status['version']} has been running since {status['started']}.")
    if status["version"] != __version__:
        yield Finding("broker", Level.WARNING, f"This command is version {__version__}. Upgrade and restart the older.")
    if config and config.hash != status["config_hash"]:
        yield Finding("broker", Level.WARNING, "It runs on another config than the file's. Run `substrate reload`.")
    if status.get("restored"):
        yield Finding("broker", Level.BROKEN, restored_notice(status["restored"]))
    for node in status["nodes"]:
        if node["state"] == "silent":
            yield Finding("broker", Level.WARNING, f"The node on {node['host']} is silent. Read its log.")
    if "time" in status:
        # It read its clock at some moment between ours, so a slow answer is no skew.
        theirs = milliseconds(status["time"])
        yield clock_against("the broker's", min(max(before, theirs), after) - theirs)
    troubles = [finding for provider in status["providers"] for finding in _troubles(provider)]
    troubles += _changed_tools(ask)
    yield from troubles or [Finding("providers", Level.OK, "None has failed.")]
    yield from _slips(ask)
    if "unmatched" in status:
        yield from name_findings(status["unmatched"], fine="None in the config is known to match nothing.")


def _refusal(error: SubstrateError) -> Finding:
    if error.reason == Reason.NOT_ALLOWED:
        return Finding("broker", Level.SKIPPED, "It answers, but you may not call admin.status. Ask as the operator.")
    # With a clock that is far off, no request gets far enough to compare the two.
    return Finding("clock" if "clock" in error.details else "broker", Level.BROKEN, error.message)


def _slips(ask: Ask) -> Iterator[Finding]:
    try:
        schemas = ask("admin.schema_slips")["schemas"]
    except SubstrateError as error:
        yield Finding("schemas", Level.SKIPPED, error.message)
        return
    for schema in schemas:
        slips = schema["slips"]
        named = "; ".join(slips[:_MOST_SLIPS]) + (f"; and {len(slips) - _MOST_SLIPS} more" * (len(slips) > _MOST_SLIPS))
        yield Finding(
            "schemas",
            Level.WARNING,
            f"The {schema['side']} schema of {schema['tool']} is enforced without what cannot be read: {named}. "
            "That is left to the tool, whose author can mend it.",
        )
    if not schemas:
        yield Finding("schemas", Level.OK, "Those of all known tools can be read.")


def _troubles(provider: JsonObject) -> Iterator[Finding]:
    name = provider["name"]
    if provider["state"] == "failed":
        remedy = f"`substrate status` has its last output, and `substrate provider restart {name}` tries again."
        yield Finding("providers", Level.BROKEN, f"{name}: {provider['cause']} {remedy}")
    elif provider["state"] == "starting":
        yield Finding("providers", Level.WARNING, f"{name} is still starting. Watch it with `substrate status`.")


def _changed_tools(ask: Ask) -> Iterator[Finding]:
    """From the pins, since a server that runs for each session may have none now."""
    with suppress(SubstrateError):  # whoever asks may lack the right
        kinds = {(one["tool"].partition(".")[0], one.get("withheld", True)) for one in ask("admin.pins")["changes"]}
        for name, withheld in sorted(kinds):
            what = "are withheld because they changed" if withheld else "are listed in their old words"
            yield Finding("providers", Level.WARNING, f"{name} has tools that {what}. See `substrate pins`.")


def restored_notice(time: str) -> str:
    return (
        f"Restored from a backup at {time}: only the operator is served. "
        "Revoke again whatever was revoked after the backup, then run `substrate store reopen`."
    )

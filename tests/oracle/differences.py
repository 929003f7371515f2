"""What the comparison sets aside. Each function is a row of docs/reference/differences.md, and removes no more.

It is given the same step of both transcripts, and the name of the route.
"""

import re

from tests.oracle.client import META

SET_ASIDE = {}
GREETINGS = ("initialize", "server/discover")


def row(title):
    def register(function):
        SET_ASIDE[title] = function
        return function

    return register


def _result(step):
    return step["result"] if isinstance(step.get("result"), dict) and step["method"] != "(note)" else {}


def _drop_meta(result, key):
    if key in result.get("_meta", {}):
        del result["_meta"][key]
        if not result["_meta"]:
            del result["_meta"]


def _failed(step):
    return "error" in step or _result(step).get("isError") is True


@row("The record")
def _(direct, brokered, route):
    _drop_meta(_result(brokered), "substrate/call")


@row("Refusals")
def _(direct, brokered, route):
    """Only where the server refuses too."""
    text = "".join(block.get("text", "") for block in _result(brokered).get("content", []))
    if _failed(direct) and _failed(brokered) and re.match("(BAD_ARGUMENTS|NOT_FOUND|NOT_ALLOWED): ", text):
        for step in (direct, brokered):
            step.pop("result", None)
            step["error"] = "refused"


@row("Capabilities")
def _(direct, brokered, route):
    if direct["method"] in GREETINGS:
        for offered in (_result(step).get("capabilities", {}) for step in (direct, brokered)):
            offered.pop("logging", None)
            offered.setdefault("tools", {})
            for name in offered.keys() & {"tools", "resources", "prompts"}:
                offered[name].pop("listChanged", None)


@row("Caching")
def _(direct, brokered, route):
    if _result(brokered).get("cacheScope") == "private":
        for key in ("cacheScope", "ttlMs"):
            _result(direct).pop(key, None)
            _result(brokered).pop(key, None)


@row("Handles")
def _(direct, brokered, route):
    for step in (direct, brokered):
        step["params"].pop("requestState", None)
        _result(step).pop("requestState", None)


@row("Eras")
def _(direct, brokered, route):
    theirs, ours = (_result(step).get("supportedVersions", []) for step in (direct, brokered))
    if direct["method"] == "server/discover" and set(theirs) <= set(ours):
        ours[:] = theirs


@row("`/mcp`")
def _(direct, brokered, route):
    if route != "combined":
        return
    theirs, ours = _result(direct), _result(brokered)
    for result in (theirs, ours):
        _drop_meta(result, f"{META}serverInfo")
    if direct["method"] in GREETINGS:
        if theirs.get("instructions", "") in ours.get("instructions", ""):
            theirs.pop("instructions", None)
            ours.pop("instructions", None)
        for key in ("serverInfo", "capabilities"):
            theirs.pop(key, None)
            ours.pop(key, None)

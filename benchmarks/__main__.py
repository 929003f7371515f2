"""Runs the parts in turn, and ends with the targets."""

import argparse
import gc
import os
import platform
import resource
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

import uvloop

from benchmarks.mcp_caller import LEGACY, MODERN
from benchmarks.measuring import Invalid, Plan, sync_time
from benchmarks.report import Target, ms, table
from tests.harness import ROOT

PARTS = ["calls", "counts", "steady", "mail", "idle", "scale", "start", "stdio", "workflows"]
"""Each is a module with `async def run(folder, plan) -> list[Target]`."""
_OPEN_FILES = 8192


def parse() -> tuple[list[str], Plan]:
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    add = parser.add_argument
    add("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    add("--no-slow-peers", action="store_true", help="leave PyPI mcp-proxy and FastMCP out of calls")
    add("--rounds", type=int, default=5, help="after one that warms up (5)")
    add("--seconds", type=float, default=2, help="of one contender's turn under load (2)")
    add("--shrink", type=int, default=1, metavar="N", help="divide the other sizes and times by N, for a trial")
    add("--protocol", choices=[LEGACY, MODERN], default=LEGACY, help=f"of MCP in steady, scale and start ({LEGACY})")
    add("--itemise", action="store_true", help="in counts, list each function, statement and system call")
    options = parser.parse_args()
    if not (1 <= options.rounds <= 100 and 0 < options.seconds <= 60 and 1 <= options.shrink <= 100):
        parser.error("--rounds and --shrink must be from 1 to 100, and --seconds above 0 and at most 60")
    slow_peers = not options.no_slow_peers
    plan = Plan(options.rounds, options.seconds, options.shrink, slow_peers, options.protocol, options.itemise)
    return [part for part in PARTS if part in (options.only or PARTS)], plan


def allow_open_files() -> None:
    """A thousand connections need more than a shell's usual 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(_OPEN_FILES, hard), hard))


async def run_part(part: str, plan: Plan) -> list[Target]:
    # Beside the checkout, because /tmp is often in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=ROOT, prefix=".bench-") as name:
        print(f"## {part.capitalize()}\n\nA disk sync takes {ms(sync_time(Path(name)))}.\n", flush=True)
        module = import_module(f"benchmarks.{part}")
        gc.collect()
        gc.freeze()  # or a full collection of all that is imported is charged to whichever contender it falls on
        return await module.run(Path(name), plan)


async def run(parts: list[str], plan: Plan) -> list[str]:
    """Gives what could not be measured, and why."""
    machine = f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}"
    print(f"{machine}. Medians of {plan.rounds} rounds.\n")
    began, targets, invalid = time.monotonic(), [], []
    try:
        for part in parts:
            try:
                targets += await run_part(part, plan)
            except Invalid as fault:
                invalid.append(f"{part} was not measured: {fault}")
            except Exception:
                invalid.append(f"{part} was not measured:\n{traceback.format_exc()}")
    finally:
        shrunk = [f"Sizes were divided by {plan.shrink}, so this run settles no target."] if plan.shrink > 1 else []
        took = f"The run took {time.monotonic() - began:.0f} s."
        print("## Targets\n")
        table(["Measure", "Figure", "Target", "Result"], map(Target.row, targets), *shrunk, took)
    return invalid


def main() -> None:
    parts, plan = parse()
    allow_open_files()
    sys.exit("\n".join(uvloop.run(run(parts, plan))) or None)


if __name__ == "__main__":
    main()

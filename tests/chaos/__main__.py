"""Mixed work under faults, and a judgement of what its clients saw. docs/internals/faults.md explains it."""

import argparse
import logging
import os
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.chaos import history, soak
from tests.chaos.breakages import BREAKAGES
from tests.chaos.checker import judge
from tests.chaos.faults import DOOR_FAULTS, FAULTS
from tests.chaos.report import report
from tests.chaos.run import every_fault, run


def _within(least, most):
    def number(text):
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"give a number from {least} to {most}")
        return int(text)

    return number


def _options():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("what", nargs="?", choices=["all", "faults", "broken", "soak"], default="all")
    parser.add_argument("--store", choices=list(FAULTS), help="default: both, and for a soak sqlite")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a new one")
    parser.add_argument("--rounds", type=_within(1, 20), default=3, help="how often each fault strikes (3)")
    faults, builds = FAULTS["postgres"] + DOOR_FAULTS, [one.name for one in BREAKAGES]
    parser.add_argument("--only", nargs="+", choices=faults + builds, metavar="NAME", help="these faults or builds")
    parser.add_argument("--seconds", type=_within(10, 3600), default=600, help="how long a soak lasts (600)")
    parser.add_argument("--keep", action="store_true", help="keep the history and the logs of a run that passes")
    parser.add_argument("--judge", type=Path, metavar="HISTORY", help="run nothing, and judge this file again")
    return parser.parse_args()


def _holds(events):
    verdict = judge(events)
    if is_soak := bool(events[0]["seconds"]):
        verdict["size_is_flat"] = list(soak.size_is_flat(events))
    print(report(events, verdict), *[soak.table(events)] * is_soak, sep="\n", flush=True)
    return not any(verdict.values())


def _is_caught(breakage):
    def is_caught(events):
        verdict = judge(events)
        if breach := breakage.caught_by(verdict):
            print(f"{breakage.name} is caught by {breakage.invariant}: {breach}", flush=True)
        else:
            print(f"{breakage.name} is NOT caught by {breakage.invariant}", report(events, verdict), sep="\n")
        return bool(breach)

    return is_caught


def _try(plan, passes, keep, watch=None):
    folder, passed = Path(tempfile.mkdtemp(prefix="substrate-chaos-")), False
    try:
        passed = passes(run(plan, folder, watch))
    finally:
        if passed and not keep:
            shutil.rmtree(folder)
        else:
            print(f"The seed was {plan.seed}. The history and the logs are in {folder}", flush=True)
    return passed


def main():
    options, results = _options(), []
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each restart would compile all the source again
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that what it started is cleared up
    logging.getLogger("substrate.client").setLevel(logging.ERROR)  # it warns of each break
    logging.getLogger("a2a").setLevel(logging.CRITICAL)  # the wrapped agent, likewise
    if options.judge:
        return _holds(history.read(options.judge))
    if options.what == "soak":
        plan = soak.plan_of(options.store or "sqlite", options.seed, options.seconds)
        return _try(plan, _holds, options.keep, soak.watcher(options.seconds))
    if options.what in ("all", "faults"):
        for store in [options.store] if options.store else FAULTS:
            if (plan := every_fault(store, options.seed, options.rounds, options.only)).faults:
                results.append(_try(plan, _holds, options.keep))
    if options.what in ("all", "broken"):
        chosen = [one for one in BREAKAGES if not options.only or one.name in options.only]
        results += [_try(one.plan(options.seed), _is_caught(one), options.keep) for one in chosen]
    if not results:
        sys.exit("Nothing was run: --only names no fault of that store, or no broken build.")
    return all(results)


sys.exit(0 if main() else 1)

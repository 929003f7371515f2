"""The same work for a long time, under the faults that brokers outlive, while their size is watched."""

import asyncio
from collections import defaultdict
from statistics import median

import psutil

from tests.chaos.faults import FAULTS, RESTARTING
from tests.chaos.run import Plan, shuffled

SAMPLES, PARTS = 300, 10
_SECONDS_A_FAULT = 30
# What may come and go without a leak: the allocator's arenas, a pool of connections that fills, a child that restarts.
SLACK = {"megabytes": 4, "descriptors": 6, "threads": 4}


def plan_of(store, seed, seconds, breakage=None):
    survivable = [fault for fault in FAULTS[store] if fault not in RESTARTING]
    count = max(round(seconds / _SECONDS_A_FAULT), 1)
    return Plan(store, seed, shuffled(survivable, count, seed)[:count], breakage, seconds=seconds)


def watcher(seconds):
    async def watch(nodes, history):
        processes = [psutil.Process(node.process.pid) for node in nodes]
        while True:
            for node, process in enumerate(processes):
                memory = process.memory_info().rss / 1e6
                sizes = {"megabytes": memory, "descriptors": process.num_fds(), "threads": process.num_threads()}
                history.add("size", node=node, work=history.done.total(), **sizes)
            await asyncio.sleep(seconds / SAMPLES)

    return watch


def _parts(events):
    """Each node's samples, in stretches of the same length."""
    samples = defaultdict(list)
    for event in events:
        if event["is"] == "size":
            samples[event["node"]].append(event)
    return {
        node: [all[len(all) * part // PARTS : len(all) * (part + 1) // PARTS] for part in range(PARTS)]
        for node, all in samples.items()
        if len(all) >= 3 * PARTS
    }


def _usual(samples, measure):
    return median(sample[measure] for sample in samples)


def size_is_flat(events):
    """The last fifth against the fifth before the middle, by when caches have filled."""
    if not (nodes := _parts(events)):
        yield "There are too few samples to judge by"
    for node, parts in nodes.items():
        for measure, slack in SLACK.items():
            early, late = _usual(parts[3] + parts[4], measure), _usual(parts[8] + parts[9], measure)
            if late - early > slack:
                yield f"node{node} grew from {early:.1f} to {late:.1f} {measure}, which is more than {slack}"


def table(events):
    lines = [f"  {'node':>4} {'second':>7} {'work':>8}" + "".join(f"{measure:>13}" for measure in SLACK)]
    for node, parts in _parts(events).items():
        for part in parts:
            sizes = "".join(f"{_usual(part, measure):13.1f}" for measure in SLACK)
            lines.append(f"  {node:4} {part[-1]['at']:7.0f} {part[-1]['work']:8}{sizes}")
    return "\n".join(lines)

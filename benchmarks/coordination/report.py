"""The results as Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import mean

from benchmarks.coordination.runs import Run

_COLUMNS = ("Finished", "Correct", "Rounds", "Messages", "Refused", "Stalls", "Rightly blamed", "Wrongly blamed")


def table(runs: Mapping[str, Sequence[Run]]) -> Iterator[str]:
    """`runs` is by medium."""
    yield _row("Task", "Agents", "Medium", *_COLUMNS)
    yield "|---|--:|---|" + "--:|" * len(_COLUMNS)
    for task, size in dict.fromkeys(_kind(run) for some in runs.values() for run in some):
        for medium, some in runs.items():
            yield _row(task, size, medium, *_figures([run for run in some if _kind(run) == (task, size)]))
    for medium, some in runs.items():
        yield _row("**All**", "", medium, *_figures(some))


def verdicts(runs: Mapping[str, Sequence[Run]]) -> Iterator[str]:
    refereed = runs["refereed"]
    yield f"- Refereed runs that ended: {sum(run.ended for run in refereed)} of {len(refereed)}."
    exact = sum(run.blamed == run.stalled for run in refereed)
    yield f"- Refereed runs that blamed exactly those who stalled, round by round: {exact} of {len(refereed)}."
    for medium, some in runs.items():
        late = sum(run.late for run in some)
        yield f"- Correct, {medium}: {mean(run.correct for run in some):.1%}. Messages that came too late: {late}."


def _kind(run: Run) -> tuple[str, int]:
    return run.trial.task.name, run.trial.size


def _figures(runs: Sequence[Run]) -> list[object]:
    blames = [(run.blamed, run.stalled) for run in runs if run.blamed is not None]
    return [
        f"{sum(run.finished for run in runs)}/{len(runs)}",
        f"{sum(run.correct for run in runs)}/{len(runs)}",
        f"{mean(run.rounds for run in runs):.1f}",
        f"{mean(run.messages for run in runs):,.0f}",
        f"{mean(run.refused for run in runs):,.0f}",
        sum(len(run.stalled) for run in runs),
        sum(len(blamed & stalled) for blamed, stalled in blames) if blames else "",
        sum(len(blamed - stalled) for blamed, stalled in blames) if blames else "",
    ]


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"

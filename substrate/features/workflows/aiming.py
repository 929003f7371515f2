"""Whether the config aims at a workflow's own tool. A fork or a trace must be no way around what does. No I/O.

A pattern `*` aims at nothing: it holds for each step as well, however the run is reached.
"""

from collections.abc import Iterable, Sequence

from substrate.config.model import Config
from substrate.kernel.agents.rights import Rights


def is_governed(config: Config, workflow: str) -> bool:
    settings = config.settings
    entries = (settings.rules, settings.filters, settings.limits, [settings.opa] if settings.opa else ())
    return _aimed_at(workflow, (one.tools for some in entries for one in some))


def is_filtered(config: Config, workflow: str) -> bool:
    return _aimed_at(workflow, (one.tools for one in config.settings.filters if "results" in one.on))


def _aimed_at(workflow: str, scopes: Iterable[Sequence[str]]) -> bool:
    return any("*" not in patterns and Rights(patterns).names(f"{workflow}.run") for patterns in scopes)

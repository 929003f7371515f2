"""Folders of Agent Skills, served as prompts, resources and a pair of tools.

`folder` reads the skills into a snapshot, and nothing else touches the disk. `provider` answers calls from that.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from substrate.base.errors import Reason, SubstrateError
from substrate.config.model import Config
from substrate.config.types import FilePath
from substrate.kernel.adapter import Adapter
from substrate.kernel.providers.plan import ProviderPlan
from substrate_adapters.skills.folder import take_snapshot
from substrate_adapters.skills.provider import SkillsProvider

_SECTION = "skills"


class SkillsAdapter(Adapter):
    kind = "skills"
    sections: ClassVar[Mapping[str, Any]] = {
        _SECTION: Annotated[
            dict[str, FilePath], Field(description="Folders of skills, each served as prompts and resources.")
        ]
    }

    @classmethod
    def check(cls, config: Config) -> None:
        faults: list[str] = []
        for name, path in config.sections.get(_SECTION, {}).items():
            faults += (config.source.describe((_SECTION, name), fault) for fault in take_snapshot(path).faults)
        if faults:
            raise SubstrateError(Reason.BAD_CONFIG, "\n".join(faults))

    def plan(self, config: Config) -> list[ProviderPlan]:
        return [_plan(name, path) for name, path in config.sections.get(_SECTION, {}).items()]


def _plan(name: str, path: Path) -> ProviderPlan:
    snapshot = take_snapshot(path)
    fingerprint = [skill.version for skill in snapshot.skills.values()], snapshot.faults
    build = partial(SkillsProvider, snapshot)
    return ProviderPlan(name, (_SECTION, name), fingerprint, build, warnings=snapshot.faults, pinned=False, local=True)

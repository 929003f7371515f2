"""Python functions as tools, run inside the broker's process."""

import hashlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from substrate.adapter import Adapter, Config, FilePath, ProviderPlan
from substrate_adapters.functions.provider import FunctionsProvider


class FunctionsAdapter(Adapter):
    kind = "functions"
    sections: ClassVar[Mapping[str, Any]] = {
        "functions": Annotated[
            dict[str, FilePath], Field(description="Python files whose @substrate.tool functions are offered as tools.")
        ]
    }

    def plan(self, config: Config) -> list[ProviderPlan]:
        """A source is a file or, where a program embeds the broker, the functions themselves."""
        return [
            ProviderPlan(
                name,
                ("functions", name),
                (source, _digest(source) if isinstance(source, Path) else None),
                partial(FunctionsProvider, source=source, host=self.host),
            )
            for name, source in config.sections.get("functions", {}).items()
        ]


def _digest(path: Path) -> bytes | None:
    try:
        return hashlib.sha256(path.read_bytes()).digest()
    except OSError:
        return None

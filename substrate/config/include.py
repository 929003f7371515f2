"""Other programs' config files. The core finds and hashes them, and an adapter makes sense of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import model_validator

from substrate.base.finding import Finding
from substrate.base.home import Home
from substrate.config.source import Source
from substrate.config.types import FilePath, Section

if TYPE_CHECKING:
    from substrate.config.model import Config


class Include(Section):
    path: FilePath
    client: str | None = None
    """Whose file it is, such as cursor. The default is told from its path and content."""
    workspace: FilePath | None = None
    """The project that its servers work in. The default is the one that holds the file."""
    optional: bool = False
    """Whether the file may be missing."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_path(cls, data: Any) -> Any:
        return {"path": data} if isinstance(data, str) else data


@dataclass(frozen=True, slots=True)
class Included:
    source: Source
    owner: str
    """The program whose file it is, as people call it."""
    content: Any
    """What its reader made of it."""


class IncludeReader(ABC):
    """A second base class for an adapter that reads other programs' files."""

    @classmethod
    @abstractmethod
    def claims(cls, include: Include, text: str, own_keys: set[str]) -> bool:
        """Whether a file given in place of a config, whose top-level keys would be `own_keys`, is another program's."""

    @classmethod
    @abstractmethod
    def read(cls, include: Include, text: str) -> Included | None:
        """None leaves the file to other readers. Raise only for a fault that spoils all of it, and run nothing."""

    @classmethod
    @abstractmethod
    def review(cls, config: "Config", home: Home) -> list[str]:
        """What `substrate config check` should say about the files that it read."""

    @classmethod
    def findings(cls, config: "Config", home: Home) -> Iterable[Finding]:
        """What `substrate doctor` should say about other programs' files that lead to the broker."""
        return ()

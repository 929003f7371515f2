"""From a Python file, or a list of functions, to a provider."""

import traceback
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from substrate.adapter import Notice
from substrate.model.functions import FunctionsProvider
from substrate.model.marker import marks_of
from substrate.model.typed import Function, LoadError, describe
from substrate_adapters.functions.modules import Modules

Source: TypeAlias = Path | Iterable[Callable[..., Any]]
"""A file or, where a program embeds the broker, the functions themselves."""


class SourceProvider(FunctionsProvider):
    def __init__(
        self, name: str, source: Source, notify: Callable[[Notice], None], *, host: str = "The broker"
    ) -> None:
        self._modules = Modules()
        super().__init__(name, partial(_load, source, self._modules), notify, host=host)

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            self._modules.forget()


def _load(source: Source, modules: Modules) -> dict[str, Function]:
    """This runs the file's top level, which may block. It raises only `LoadError`."""
    try:
        if isinstance(source, Path):
            return describe([value for value in vars(modules.run(source)).values() if marks_of(value)])
        return describe(source)
    except LoadError:
        raise
    except BaseException as error:
        raise LoadError(_explain(error, source)) from None


def _explain(error: BaseException, source: Source) -> str:
    summary = traceback.TracebackException.from_exception(error)  # it survives an exception that cannot be printed
    cause = f"{type(error).__name__}: {summary}".removesuffix(": ")
    if not isinstance(source, Path):
        return cause
    lines = [frame.lineno for frame in summary.stack if frame.filename == str(source)]
    return f"{source}:{lines[-1] if lines else 1}: {cause}"

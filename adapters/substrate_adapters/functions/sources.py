"""A file of functions and the neighbours that it imports, read without running any of them."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

from substrate.adapter import SubstrateError
from substrate.base.textfile import read_text
from substrate.model.typed import LoadError


@dataclass(frozen=True, slots=True)
class Survey:
    digests: dict[Path, bytes]
    fault: str | None
    """Why one of the files cannot be read or compiled."""


def survey(main: Path) -> Survey:
    digests: dict[Path, bytes] = {}
    waiting = [main]
    while waiting:
        if (path := waiting.pop()) in digests:
            continue
        try:
            source = _source_of(path)
            digests[path] = hashlib.sha256(source if isinstance(source, bytes) else source.encode()).digest()
            _compile(source, path)
        except LoadError as error:
            return Survey(digests, str(error))
        waiting += _imported_files(ast.parse(source), path, main.parent)
    return Survey(digests, None)


def code_of(path: Path) -> CodeType:
    """Always from the source: cached bytecode misses an edit that keeps the size and the second."""
    return _compile(_source_of(path), path)


def is_neighbour(name: str, folder: Path) -> bool:
    """What the broker can import itself comes first, so that a file `stripe.py` can still import stripe."""
    if name in sys.modules or not ((folder / f"{name}.py").is_file() or (folder / name).is_dir()):
        return False
    return importlib.util.find_spec(name) is None


def _source_of(path: Path) -> bytes | str:
    try:
        content = path.read_bytes()
        # Python itself honours a UTF-8 mark and a coding comment, but not UTF-16.
        return read_text(path) if b"\0" in content[:4] else content
    except OSError as error:
        raise LoadError(f"Cannot read {path}: {error.strerror}.") from None
    except SubstrateError as error:
        raise LoadError(error.message) from None


def _compile(source: bytes | str, path: Path) -> CodeType:
    try:
        return compile(source, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise LoadError(f"{path}:{error.lineno or 1}: {error.msg}.") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise LoadError(f"{path}:1: Python cannot compile this: {error}.") from None


def _imported_files(tree: ast.AST, path: Path, folder: Path) -> Iterator[Path]:
    for level, parts in _imports(tree):
        if level > len(path.parents) or not (level or is_neighbour(parts[0], folder)):
            continue
        place = path.parents[level - 1] if level else folder
        for part in parts:
            yield from filter(Path.is_file, (place / f"{part}.py", place / part / "__init__.py"))
            place /= part


def _imports(tree: ast.AST) -> Iterator[tuple[int, list[str]]]:
    """Each dotted name that may be a module, with the number of dots before it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            yield from ((node.level, [*package, alias.name]) for alias in node.names)

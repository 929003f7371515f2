"""Changing a config file on its owner's behalf."""

import fcntl
import io
import json
import os
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from substrate.base import textfile
from substrate.base.errors import Reason, SubstrateError
from substrate.config.load import ConfigFormat
from substrate.config.source import is_json, without_comments


@contextmanager
def editing(path: Path, format: ConfigFormat) -> Iterator[MutableMapping[str, Any]]:
    """Yield the file's content. What is made of it is checked, then written whole, with its comments kept."""
    with _only_editor(path.parent):
        before = textfile.read_bytes(path) if path.exists() else b""
        if owner := format.parse(before, path).owner:
            raise SubstrateError(
                Reason.BAD_USAGE,
                f"The broker serves {path}, which belongs to {owner} and is not ours to add to. Put "
                f"`include: [{path}]` in a substrate.yaml, and serve that in its place.",
            )
        text = textfile.decode(before, str(path))
        edited = io.StringIO()
        with (_as_json if is_json(text) else _as_yaml)(text, edited, path) as document:
            yield document
        after = textfile.encode_like(edited.getvalue(), before)
        format.parse(after, path)
        textfile.replace_file(path, after)


@contextmanager
def _as_yaml(text: str, edited: io.StringIO, path: Path) -> Iterator[MutableMapping[str, Any]]:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    document = yaml.load(text)
    if document is None:
        document = CommentedMap()
        edited.write("".join(f"{line}\n" for line in text.splitlines() if line.lstrip().startswith("#")))
    yield document
    yaml.dump(document, edited)


@contextmanager
def _as_json(text: str, edited: io.StringIO, path: Path) -> Iterator[MutableMapping[str, Any]]:
    try:
        document = json.loads(text)
    except ValueError:
        lost = "its comments" if without_comments(text) != text.expandtabs(1) else "the way it is written"
        raise SubstrateError(
            Reason.BAD_FILE, f"Rewriting {path} would lose {lost}. Edit it by hand, then run `substrate reload`."
        ) from None
    yield document
    edited.write(json.dumps(document, indent=2, ensure_ascii=False) + "\n")


@contextmanager
def _only_editor(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise SubstrateError(Reason.BAD_FILE, f"Cannot use the folder {folder}: {error.strerror}.") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)

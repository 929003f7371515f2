"""What a SKILL.md says of itself, by the Agent Skills format. Fields that only clients act on are left to them."""

import re
from dataclasses import dataclass
from pathlib import Path

from substrate.adapter import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.config.source import Source

_LONGEST_NAME, _LONGEST_DESCRIPTION, _LONGEST_FRONT = 64, 1024, 16_384
_NAME = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")
_OPENING = re.compile(r"\s*---[^\S\n]*\n")
_CLOSING = re.compile(r"^---[^\S\n]*$", re.MULTILINE)
_UNQUOTED = re.compile(r"^(?P<key>[\w-]+: +)(?P<value>[^\s\"'|>\[{&*!#].*(?:\n +\S.*)*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Front:
    name: str
    description: str
    instructions: str


def read_front(text: str, path: Path) -> Front:
    """Raises with the file and line of the first fault."""
    opening = _OPENING.match(text)
    if not opening:
        raise _fault(path, "it has no front matter. Begin with `name:` and `description:` between two lines of ---.")
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise _fault(path, "its front matter never ends. Put a line of --- after it.")
    if closing.start() > _LONGEST_FRONT:
        raise _fault(path, f"its front matter is over {_LONGEST_FRONT} characters. Move text below the second ---.")
    source = _parse("\n" * opening[0].count("\n") + text[opening.end() : closing.start()], path)
    if not isinstance(source.data, dict):
        raise source.error((), "the front matter must have the lines `name: ...` and `description: ...`.")
    return Front(_name(source), _description(source), text[closing.end() :].strip("\n"))


def _parse(front: str, path: Path) -> Source:
    try:
        return Source.parse(front, path)
    except SubstrateError:
        # `description: Use when: ...` is not YAML, but people write it and it can mean only one thing.
        return Source.parse(_UNQUOTED.sub(_quoted, front), path)


def _quoted(field: re.Match[str]) -> str:
    if not re.search(r":(\s|$)", field["value"]):
        return field[0]
    return field["key"] + "'" + field["value"].replace("'", "''") + "'"


def _name(source: Source) -> str:
    name, folder = _text(source, "name"), source.path.parent.name
    if len(name) > _LONGEST_NAME or not _NAME.fullmatch(name):
        remedy = f"Use up to {_LONGEST_NAME} of a-z, 0-9 and single hyphens, as in pdf-forms."
        raise source.error(("name",), f"{name[:80]!r} is not a skill's name. {remedy}")
    # Rights go by the name, so whoever may edit one folder must not be able to take another skill's.
    if name != folder:
        raise source.error(("name",), f"it is {name}, but the folder is {folder}. Rename one to match the other.")
    return name


def _description(source: Source) -> str:
    description = _text(source, "description")
    if len(description) > _LONGEST_DESCRIPTION:
        problem = f"it has {len(description)} characters. Shorten it to {_LONGEST_DESCRIPTION}."
        raise source.error(("description",), problem)
    return description


def _text(source: Source, key: str) -> str:
    if key not in source.data:
        hint = next((f" It is misspelled as {other}." for other in source.data if suggestion(other, [key])), "")
        raise source.error((key,), f"every skill needs this.{hint or ' Add it to the front matter.'}")
    value = source.data[key]
    value = getattr(value, "spelling", value)  # `name: 2048` is text
    if value is not None and not isinstance(value, str):
        raise source.error((key,), "this must be text. Put it in quotes.")
    if not value or not value.strip():
        raise source.error((key,), "this is empty. Fill it in.")
    return value.strip()


def _fault(path: Path, problem: str) -> SubstrateError:
    return SubstrateError(Reason.BAD_FILE, f"{path}:1: {problem}")

"""How skills look in MCP. `paths` are always those of a skill's files that the caller may read."""

from base64 import b64encode
from collections.abc import Sequence

from substrate.adapter import JsonObject
from substrate_adapters.skills.skill import MAIN, Skill

_READ_ONLY = {"readOnlyHint": True, "idempotentHint": True, "openWorldHint": False}
_VERSION = "Fail unless the skill is still at this version."
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")

LIST: JsonObject = {
    "name": "list",
    "description": "List the skills: written procedures for particular tasks. If one fits your task, read its uri.",
    "inputSchema": {"type": "object", "properties": {}, "additionalProperties": False},
    "annotations": _READ_ONLY,
}
READ: JsonObject = {
    "name": "read",
    "description": "Read a skill's instructions, or a file that they refer to.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "uri": {"type": "string", "description": f"skill://SKILL/{MAIN}, or skill://SKILL/PATH for another file."},
            "version": {"type": "string", "description": _VERSION},
        },
        "required": ["uri"],
        "additionalProperties": False,
    },
    "annotations": _READ_ONLY,
}
PROMPT_ARGUMENTS = {"task": "What to use the skill for.", "version": _VERSION}


def identity(skill: Skill) -> JsonObject:
    return {"name": skill.name, "version": skill.version}


def summary(skill: Skill) -> JsonObject:
    return identity(skill) | {"description": skill.description, "uri": skill.uri()}


def listed_prompt(skill: Skill) -> JsonObject:
    arguments = [{"name": name, "description": text, "required": False} for name, text in PROMPT_ARGUMENTS.items()]
    return {"name": skill.name, "description": skill.description, "arguments": arguments} | _meta(skill)


def listed_resource(skill: Skill, path: str) -> JsonObject:
    file = skill.files[path]
    listed = {"uri": skill.uri(path), "name": f"{skill.name}/{path}", "mimeType": file.media_type}
    described = {"description": skill.description} if path == MAIN else {}
    return listed | described | {"size": len(file.data)} | _meta(skill)


def prompt(skill: Skill, paths: Sequence[str], task: str | None) -> JsonObject:
    texts = [skill.instructions or skill.description, _other_files(skill, paths), task]
    messages = [{"role": "user", "content": _text(text)} for text in texts if text]
    return {"description": skill.description, "messages": messages} | _meta(skill)


def contents(skill: Skill, path: str) -> JsonObject:
    file = skill.files[path]
    body = {"text": file.data.decode()} if file.is_text else {"blob": b64encode(file.data).decode()}
    return {"uri": skill.uri(path), "mimeType": file.media_type} | body | _meta(skill)


def tool_result(skill: Skill, path: str, paths: Sequence[str]) -> JsonObject:
    read = contents(skill, path)
    if "text" in read:
        content = [_text(read["text"])]
    elif read["mimeType"] in _IMAGES:
        content = [{"type": "image", "data": read["blob"], "mimeType": read["mimeType"]}]
    else:
        content = [{"type": "resource", "resource": read}]
    if others := _other_files(skill, paths):
        content.append(_text(others))
    return {"content": content} | _meta(skill)


def _other_files(skill: Skill, paths: Sequence[str]) -> str | None:
    """Instructions name files by relative paths, and a model must learn where those are."""
    lines = [f"- {skill.uri(path)}" for path in paths if path != MAIN]
    return "\n".join([f"The other files of {skill.name}, version {skill.version}:", *lines]) if lines else None


def _text(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def _meta(skill: Skill) -> JsonObject:
    return {"_meta": {"substrate/skill": identity(skill)}}

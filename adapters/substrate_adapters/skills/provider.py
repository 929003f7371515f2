"""Answers calls from one snapshot. A reload that finds a change replaces the whole provider."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import replace

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.names import suggestion
from substrate.base.strictjson import JsonObject
from substrate.kernel.providers import methods
from substrate.model.provider import Invocation, Provider, ProviderState, ProviderStatus, Tool
from substrate_adapters.skills.folder import MAIN, Address, Skill, Snapshot

_CAPABILITIES: JsonObject = {"tools": {}, "resources": {}, "prompts": {}}
_RESOURCE_NOT_FOUND = -32002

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


class SkillsProvider(Provider):
    """Serves the skills of one folder, and shows each caller only the files that it may read."""

    def __init__(self, snapshot: Snapshot, name: str) -> None:
        self._skills = snapshot.skills
        self._faults = snapshot.faults
        self._to_read, self._to_get = f"{name}.{methods.READ}", f"{name}.{methods.GET}"
        self._tools = methods.offered(_CAPABILITIES) | {
            "list": Tool(LIST, within=self._to_read, idempotent=True),
            "read": Tool(READ, within=self._to_read, object_of=_uri_in, idempotent=True),
            methods.GET: replace(methods.TOOLS[methods.GET], reads=self._instructions_of),
        }
        del self._tools[methods.SUBSCRIBE]

    def status(self) -> ProviderStatus:
        state = ProviderState.READY if self._skills else ProviderState.FAILED
        return ProviderStatus(state, "\n".join(self._faults) or None)

    def tools(self, agent: str) -> Mapping[str, Tool]:
        return self._tools if self._skills else {}

    def about(self, agent: str) -> JsonObject:
        return {"capabilities": _CAPABILITIES}

    async def call(self, invocation: Invocation) -> JsonObject:
        match invocation.tool:
            case "list":
                return self._list(invocation)
            case "read":
                skill, path = self._file(invocation)
                return tool_result(skill, path, self._readable(invocation, skill) if path == MAIN else ())
            case methods.READ:
                return methods.result({"contents": [contents(*self._file(invocation))]})
            case methods.GET:
                return methods.result(self._prompt(invocation))
        return methods.result(self._listing(invocation.tool))

    def _instructions_of(self, arguments: JsonObject) -> str | None:
        skill = self._skills.get(str(arguments.get("name")))
        return skill.uri() if skill else None

    def _listing(self, method: str) -> JsonObject:
        """Whole, since the broker takes out what the caller's rights do not name."""
        skills = self._skills.values()
        if method == "prompts/list":
            return {"prompts": [listed_prompt(skill) for skill in skills]}
        if method == "resources/list":
            return {"resources": [listed_resource(skill, path) for skill in skills for path in skill.files]}
        return {"resourceTemplates": []}

    def _list(self, invocation: Invocation) -> JsonObject:
        allowed = (skill for skill in self._skills.values() if invocation.may(self._to_read, skill.uri()))
        listed = {"skills": [summary(skill) for skill in allowed]}
        return {"content": [{"type": "text", "text": strictjson.dump(listed).decode()}], "structuredContent": listed}

    def _prompt(self, invocation: Invocation) -> JsonObject:
        name, given = invocation.arguments["name"], invocation.arguments.get("arguments", {})
        skill = self._skills.get(name)
        if skill is None:
            hint = suggestion(name, (known for known in self._skills if invocation.may(self._to_get, known)))
            raise SubstrateError(Reason.NOT_FOUND, f"There is no skill {name[:80]}.{hint or ' List the prompts.'}")
        if not all(key in PROMPT_ARGUMENTS and isinstance(value, str) for key, value in given.items()):
            raise SubstrateError(Reason.BAD_ARGUMENTS, "A skill's prompt takes only `task` and `version`, as text.")
        skill.check_version(given.get("version"))
        invocation.claim("skill", identity(skill))
        return prompt(skill, self._readable(invocation, skill), given.get("task"))

    def _file(self, invocation: Invocation) -> tuple[Skill, str]:
        uri = invocation.arguments["uri"]
        # A right to the tool alone gets a call this far.
        if not invocation.may(self._to_read, uri):
            message = f"You may not read {uri[:200]!r}. Ask an operator for the right {self._to_read} on it."
            raise SubstrateError(Reason.NOT_ALLOWED, message)
        address = Address.parse(uri)
        skill = self._skills.get(address.skill) if address else None
        if not (address and skill):
            raise _no_such_file(uri)
        # First, because a file that has gone since is best explained by the new version.
        skill.check_version(address.version)
        skill.check_version(invocation.arguments.get("version"))
        if address.path not in skill.files:
            raise _no_such_file(uri)
        invocation.claim("skill", identity(skill))
        return skill, address.path

    def _readable(self, invocation: Invocation, skill: Skill) -> list[str]:
        return [path for path in skill.files if invocation.may(self._to_read, skill.uri(path))]


def _uri_in(arguments: JsonObject) -> str | None:
    uri = arguments.get("uri")
    return uri if isinstance(uri, str) else None


def _no_such_file(uri: str) -> SubstrateError:
    message = f"There is no file {uri[:200]!r}. A URI is skill://SKILL/PATH, perhaps with ?version=HASH."
    error = {"code": _RESOURCE_NOT_FOUND, "message": message, "data": {"reason": Reason.NOT_FOUND, "uri": uri[:200]}}
    return SubstrateError(Reason.NOT_FOUND, message, {"jsonrpc": error})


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

"""The names inside a rule's condition: the arguments that it reads, and the text that it compares with a name."""

import glob
import re
from collections.abc import Iterator

from substrate.base.expressions import PRESENCE
from substrate.config.source import KeyPath
from substrate.policy.naming.mention import Kind, Mention
from substrate.policy.rules.settings import Rule

_KINDS = {
    "call.tool": Kind.WHOLE_TOOLS,
    "call.door": Kind.DOOR,
    "agent.name": Kind.AGENT,
    "call.involved": Kind.AGENT,
    "agent.groups": Kind.GROUP,
}
_GLOBS = {"startsWith": "{}*", "endsWith": "*{}"}

_PLAIN = r"""(?:'[^'\\\n]+'|"[^"\\\n]+")"""
_ONE_NAME = r"(?:call\.tool|call\.door|agent\.name)\b"
_MANY_NAMES = r"(?:call\.involved|agent\.groups)\b"
# A comparison counts only as a whole operand of the logic around it, so that text which is computed on is left alone.
# Other strings and comments are matched only to be stepped over.
_COMPARISON = re.compile(
    rf"""(?:^|(?<=[(&|?:,]))\s*(?P<comparison>
        {_ONE_NAME}\s*[=!]=\s*{_PLAIN}
        |{_PLAIN}\s*[=!]=\s*{_ONE_NAME}
        |{_ONE_NAME}\s+in\s*\[(?:\s*{_PLAIN}\s*,?)+\s*\]
        |{_PLAIN}\s*in\s+{_MANY_NAMES}
        |!?\s*{_ONE_NAME}\.(?P<function>startsWith|endsWith)\(\s*{_PLAIN}\s*\)
    )(?=\s*(?:$|[)&|?:]|//))
    |'{{3}}.*?'{{3}}|"{{3}}.*?"{{3}}|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|//[^\n]*""",
    re.VERBOSE | re.DOTALL,
)


def mentions(rule: Rule, where: KeyPath, *, guards: bool) -> Iterator[Mention]:
    if rule.when is None or rule.condition is None:
        return
    read = [path[1:] for path in rule.condition.paths if path[0] == "args"]
    for path in dict.fromkeys(tuple(field for field in path if field != PRESENCE) for path in read):
        tested = any((*path[:length], PRESENCE) in read for length in range(1, len(path) + 1))
        if path:
            name = ".".join(("args", *path))
            yield Mention(where, Kind.ARGUMENT, name, guards, tools=rule.tools, path=path, tested=tested)
    for found in _COMPARISON.finditer(rule.when):
        if comparison := found["comparison"]:
            without_text = re.sub(_PLAIN, "", comparison)
            kind = next(kind for variable, kind in _KINDS.items() if variable in without_text)
            if found["function"] and any(pattern.startswith("admin.") for pattern in rule.tools):
                continue  # it may be meant for the operator's tools, which no wildcard in a pattern reaches
            for text in re.findall(_PLAIN, comparison):
                name = _GLOBS.get(found["function"], "{}").format(glob.escape(text[1:-1]))
                yield Mention(where, kind, name, guards)

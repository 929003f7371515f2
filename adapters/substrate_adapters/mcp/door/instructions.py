"""All providers' instructions on `/mcp`, where they share the room that a client gives one server's.

Claude Code cuts them off at about 4,096 characters. Longer ones therefore begin by naming a tool that gives each whole.
"""

from collections.abc import Iterable

from substrate.adapter import JsonObject, Reason, SubstrateError
from substrate.kernel.providers.view import Offer
from substrate_adapters.mcp.door import shapes

TOOL = "read_instructions"
_ROOM = 4000
_END = "(End of the instructions of {}.)"
_NOTICE = (
    f"This text may have been cut off. Each provider's instructions end with {_END.format('NAME')} Before you first "
    f"use a provider whose instructions you have not seen to their end, call the tool {TOOL} with its name."
)


class Instructions:
    def __init__(self, offers: Iterable[Offer]) -> None:
        self._texts = {
            offer.name: str(offer.about["instructions"]) for offer in offers if offer.about.get("instructions")
        }

    @property
    def text(self) -> str:
        if not self.may_be_cut:
            return self._plain
        # The shortest come first, so that most arrive whole.
        names = sorted(self._texts, key=lambda name: len(self._texts[name]))
        sections = (f"{self._section(name)}\n\n{_END.format(name)}" for name in names)
        return "\n\n".join([f"{_NOTICE} These have some: {', '.join(self._texts)}.", *sections])

    @property
    def may_be_cut(self) -> bool:
        return len(self._plain.encode("utf-16-le", "surrogatepass")) // 2 > _ROOM  # as JavaScript counts

    def tools(self) -> list[JsonObject]:
        """The tool that gives them, where it is needed."""
        provider = {"type": "string", "enum": list(self._texts)}
        tool = {
            "name": TOOL,
            "description": "Give a provider's whole instructions on how to use its tools, which begin with its name.",
            "inputSchema": {"type": "object", "properties": {"provider": provider}, "required": ["provider"]},
            "annotations": {"readOnlyHint": True},
        }
        return [tool] if self.may_be_cut else []

    def result(self, arguments: JsonObject) -> JsonObject:
        provider = arguments.get("provider")
        if isinstance(provider, str) and provider in self._texts:
            return {"content": [{"type": "text", "text": self._texts[provider]}]}
        message = f"`provider` must be one that has instructions: {', '.join(self._texts) or 'none has'}."
        return shapes.tool_error(SubstrateError(Reason.BAD_ARGUMENTS, message))

    @property
    def _plain(self) -> str:
        return "\n\n".join(map(self._section, self._texts))

    def _section(self, name: str) -> str:
        return f"# {name} (its tools begin with {name}__)\n\n{self._texts[name]}"

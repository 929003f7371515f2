"""Joins DIDComm to the broker, or says what is missing for that."""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar

from starlette.responses import JSONResponse

from substrate.adapter import Adapter, AsgiApp, Config, Home, Host, Lack, Reason
from substrate_adapters.didcomm.settings import PATH, SECTION, Settings

if TYPE_CHECKING:
    from substrate_adapters.didcomm.service import DidcommService

MISSING = "DIDComm needs an extra where the broker runs: pip install 'substrate-broker[didcomm]', and restart it."

_LIBRARIES = ("joserfc", "Crypto", "did_peer_2", "did_peer_4", "nacl")


class DidcommAdapter(Adapter):
    kind = "didcomm"
    tables = "substrate_adapters.didcomm"
    sections: ClassVar[Mapping[str, Any]] = {SECTION: Settings}

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._station: DidcommService | None = None
        if all(map(find_spec, _LIBRARIES)):
            from substrate_adapters.didcomm import service

            self._station = service.DidcommService(host)

    @classmethod
    def lacks(cls, config: Config, home: Home) -> Iterator[Lack]:
        if SECTION in config.sections and not all(map(find_spec, _LIBRARIES)):
            yield Lack("extras", (SECTION,), MISSING)

    def routes(self) -> Mapping[str, AsgiApp]:
        absent = JSONResponse({"reason": Reason.NOT_FOUND, "message": MISSING}, 501)
        return {PATH: self._station.door if self._station else absent}

    def toolsets(self) -> list[object]:
        return self._station.toolsets if self._station else []

    async def run(self) -> None:
        if self._station:
            await self._station.run()

    async def close(self) -> None:
        if self._station:
            await self._station.close()

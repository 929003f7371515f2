"""Tracing, as far as the `OTEL_*` variables ask for it.

The libraries read the rest of them: addresses, headers, limits, sampler.
"""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.proxies import NoRoute
from substrate.base.network.url import Origin, Url
from substrate.kernel.calls.hooks import OutcomeHook, Tracer
from substrate.kernel.feature import Feature, Host

if TYPE_CHECKING:
    from substrate.doors.telemetry.tracing import Tracing

log = logging.getLogger("substrate.telemetry")

GRPC, HTTP = "grpc", "http/protobuf"

_EXPORTER = "OTEL_TRACES_EXPORTER"
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_INSECURE = ("OTEL_EXPORTER_OTLP_TRACES_INSECURE", "OTEL_EXPORTER_OTLP_INSECURE")
_PROTOCOLS = ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


@dataclass(frozen=True, slots=True)
class Wanted:
    exporters: frozenset[str]
    """Of `console`, and OTLP's protocols."""
    payloads: bool


class TraceExport(Feature):
    """Sends each call's span to a collector. OpenTelemetry is imported only if the environment names one."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._stack = AsyncExitStack()
        self._tracing: Tracing | None = None

    def tracer(self) -> Tracer | None:
        return self._tracing.open_span if self._tracing else None

    def outcome_hooks(self) -> list[OutcomeHook]:
        return [OutcomeHook(self._tracing.closed)] if self._tracing else []

    async def start(self) -> None:
        if (wanted := wanted_by(os.environ)) is None:
            return
        try:
            from substrate.doors.telemetry.exporters import open_exporter
            from substrate.doors.telemetry.tracing import Tracing

            exporters = [await open_exporter(name, os.environ, self._stack) for name in wanted.exporters]
            tracing = Tracing(wanted, exporters, self.host.catalogue, self.host.membership.id)
        except ImportError:
            raise SubstrateError(
                Reason.CANNOT_START,
                "OTEL_* variables ask for traces, which need an extra. Run `pip install 'substrate-broker[otel]'`, "
                "or set OTEL_TRACES_EXPORTER=none.",
            ) from None
        except NoRoute as fault:
            raise SubstrateError(Reason.CANNOT_START, f"Cannot export traces: {fault}.") from None
        except (ValueError, OSError, RuntimeError) as error:
            raise SubstrateError(
                Reason.CANNOT_START, f"Cannot export traces: {error} Check the OTEL_* variables."
            ) from None
        self._stack.push_async_callback(tracing.close)
        self._tracing = tracing
        log.info("Exporting traces by %s", " and ".join(sorted(wanted.exporters)))

    async def close(self) -> None:
        await self._stack.aclose()


def wanted_by(environment: Mapping[str, str]) -> Wanted | None:
    """None if tracing is off."""

    def value(name: str) -> str:
        return environment.get(name, "").strip().lower()

    named = {name.strip() for name in value(_EXPORTER).split(",")} - {""}
    if not named and any(map(value, _ENDPOINTS)):
        named = {"otlp"}
    if value("OTEL_SDK_DISABLED") == "true" or not named or "none" in named:
        return None
    if unknown := named - {"otlp", "console"}:
        raise _unsupported(_EXPORTER, min(unknown), "otlp, console or none")
    if "otlp" in named:
        variable = next(filter(value, _PROTOCOLS), _PROTOCOLS[-1])
        if (protocol := value(variable) or HTTP) not in (HTTP, GRPC):
            raise _unsupported(variable, protocol, f"{HTTP} or {GRPC}")
        named = named - {"otlp"} | {protocol}
    return Wanted(frozenset(named), value(_CAPTURE) in ("true", "span_only", "span_and_event"))


def collector_in(environment: Mapping[str, str]) -> Origin | None:
    """None for the default one on loopback, and for an address that is no host's, such as a Unix socket."""
    address, insecure = (next(filter(None, map(environment.get, names)), "") for names in (_ENDPOINTS, _INSECURE))
    if "://" not in address and not address.startswith("unix:"):
        address = f"{'http' if insecure.lower() == 'true' else 'https'}://{address}"
    with suppress(ValueError):
        return Url.parse(re.sub(r"//[^/]*@", "//", address.strip(), count=1)).origin
    return None


def _unsupported(variable: str, value: str, choices: str) -> SubstrateError:
    return SubstrateError(Reason.CANNOT_START, f"{variable} is {value!r}, which the broker lacks. Set it to {choices}.")

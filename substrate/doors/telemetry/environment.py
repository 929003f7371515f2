"""What the `OTEL_*` variables ask for. The libraries read the rest of them: addresses, headers, limits, sampler."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.url import Origin, Url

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

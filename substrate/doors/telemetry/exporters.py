"""OpenTelemetry's exporters. Each reads proxy variables its own way, so each is told which way to go."""

import sys
from collections.abc import Mapping
from contextlib import AsyncExitStack

from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SpanExporter

from substrate.base.network.addresses import Address
from substrate.base.network.proxies import Network
from substrate.doors.telemetry.export import GRPC, HTTP, collector_in


async def open_exporter(name: str, environment: Mapping[str, str], stack: AsyncExitStack) -> SpanExporter:
    if name == GRPC:
        return await _over_grpc(environment, stack)
    if name == HTTP:
        return _over_http(environment)
    return ConsoleSpanExporter(out=sys.stderr)


async def _over_grpc(environment: Mapping[str, str], stack: AsyncExitStack) -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

    from substrate.base.network.relay import Relay

    network, collector = Network.of(environment), collector_in(environment)
    options: list[tuple[str, str | int]] = [("grpc.enable_http_proxy", 0)]
    endpoint = insecure = None
    if collector and (proxy := network.proxy_for(collector.scheme, collector.host)):
        address = Address(collector.host, collector.port)
        relay = Relay(network, proxy, address)
        endpoint, insecure = await relay.start(), collector.scheme == "http"
        stack.push_async_callback(relay.close)
        options.append(("grpc.default_authority", str(address)))
    return OTLPSpanExporter(endpoint, insecure, channel_options=tuple(options))  # type: ignore[arg-type]


def _over_http(environment: Mapping[str, str]) -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from requests import Session

    collector = collector_in(environment)
    if any(name.startswith("OTEL_PYTHON_") and name.endswith("_CREDENTIAL_PROVIDER") for name in environment):
        return OTLPSpanExporter()  # the provider brings a session of its own
    session = Session()
    session.trust_env = False
    if collector and (proxy := Network.of(environment).proxy_for(collector.scheme, collector.host)):
        session.proxies = {collector.scheme: proxy.url}
    own = any(environment.get(f"OTEL_EXPORTER_OTLP_{part}CERTIFICATE") for part in ("", "TRACES_"))
    bundle = environment.get("REQUESTS_CA_BUNDLE") or environment.get("CURL_CA_BUNDLE")
    return OTLPSpanExporter(certificate_file=None if own else bundle, session=session)

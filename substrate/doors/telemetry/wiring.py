"""Attaches metrics, and tracing if the environment asks for it, to the recorder."""

import logging
import os
from contextlib import AsyncExitStack

from substrate.base.errors import Reason, SubstrateError
from substrate.base.network.proxies import NoRoute
from substrate.doors.telemetry.environment import wanted_by
from substrate.doors.telemetry.metrics import Metrics
from substrate.doors.telemetry.tally import Tally
from substrate.kernel.calls.gateway import Gateway
from substrate.kernel.feature import Host

log = logging.getLogger("substrate.telemetry")


def open_metrics(host: Host, gateway: Gateway) -> Metrics:
    tally = Tally(host.catalogue)
    host.recorder.on_close.append(tally.closed)
    return Metrics(tally, host.store, host.catalogue, host.runner, gateway)


async def open_tracing(host: Host, stack: AsyncExitStack) -> None:
    if (wanted := wanted_by(os.environ)) is None:
        return
    try:
        from substrate.doors.telemetry.exporters import open_exporter
        from substrate.doors.telemetry.tracing import Tracing

        exporters = [await open_exporter(name, os.environ, stack) for name in wanted.exporters]
        tracing = Tracing(wanted, exporters, host.catalogue, host.membership.id)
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
    stack.push_async_callback(tracing.close)
    host.recorder.open_span = tracing.open_span
    host.recorder.on_close.append(tracing.closed)
    log.info("Exporting traces by %s", " and ".join(sorted(wanted.exporters)))

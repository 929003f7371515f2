"""The Python SDK. It imports `base` and `model` alone, and runs on plain asyncio so that it starts quickly.

Begin at `asynchronous`, whose `AsyncClient` is built up from `calls`, `mail`, `memory` and `conversations`. It reaches
a broker through a `Transport`: `remote` is the one over gRPC. `offer` serves an agent's own tools. `blocking` derives
the client without awaits from all that. `doors`, `autostart` and `service` find or start the broker of a home.
"""

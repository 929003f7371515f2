"""The checks that the kernel makes itself. `KernelChecks` says which of them apply to a route."""

from collections.abc import Iterator
from functools import partial

from substrate.kernel.agents.registry import Registry
from substrate.kernel.calls.checks.capacity import has_capacity
from substrate.kernel.calls.checks.cause import find_cause
from substrate.kernel.calls.checks.duplicate import NotDuplicate
from substrate.kernel.calls.checks.envelope import check_header, read_body
from substrate.kernel.calls.checks.lookup import find_tool
from substrate.kernel.calls.checks.rights import has_right, is_served_behind_peer, refuse_behind_peer
from substrate.kernel.calls.checks.schema import fits_exactly, fits_schema
from substrate.kernel.calls.hooks import CallHooks
from substrate.kernel.calls.route import LOOKUP, Check, Route, Routes
from substrate.kernel.calls.runner import Runner
from substrate.kernel.providers.catalogue import Catalogue
from substrate.model.toolschema import input_schema
from substrate.store import Store
from substrate_identity import Key


class KernelChecks(CallHooks):
    def __init__(
        self, routes: Routes, key: Key, store: Store, registry: Registry, catalogue: Catalogue, runner: Runner
    ) -> None:
        self._routes = routes
        self._key = key
        self._store = store
        self._registry = registry
        self._catalogue = catalogue
        self._runner = runner

    def access_checks(self, route: Route) -> Iterator[Check]:
        if route.repeatable:  # otherwise the broker has just made the envelope, with a new salt
            yield Check("signature", partial(check_header, self._registry))
            yield Check("duplicate", NotDuplicate(self._store, self._key, self._catalogue), bounded=True)
        yield Check("body", read_body)
        if route.delegated:
            rights = partial(has_right, self._catalogue)
            yield Check("rights", rights, again=rights)
        yield Check(LOOKUP, partial(find_tool, self._catalogue, self._routes))

    def checks(self, route: Route) -> Iterator[Check]:
        if route.behind and not is_served_behind_peer(route, self._routes.hooks.features):
            yield Check("principal", refuse_behind_peer)
        provides = self._catalogue.handle(route.agent.name) is not None
        yield Check("cause", partial(find_cause, self._store, provides), bounded=True)
        schema = partial(fits_schema, input_schema(route.tool), self._key, self._routes.hooks)
        yield Check("schema", schema, again=fits_exactly)
        yield Check("capacity", partial(has_capacity, self._runner))

"""The broker's table of contents."""

from typing import Any

from substrate.config.types import Setting
from substrate.doors.console.door import Console
from substrate.doors.http.health import Health
from substrate.doors.telemetry.export import TraceExport
from substrate.doors.telemetry.metrics import Metrics, Tally
from substrate.features.activity.trace import Traces
from substrate.features.activity.traffic import RecentTraffic
from substrate.features.agents.feature import Agents
from substrate.features.audit.feature import Audit
from substrate.features.calls import Calls
from substrate.features.connected.feature import Connected
from substrate.features.conversations.feature import Conversations
from substrate.features.documents.store import Documents
from substrate.features.history.versions import History
from substrate.features.mail.feature import Mail
from substrate.features.memory.feature import Memory
from substrate.features.providers.feature import Providers
from substrate.features.restore.feature import Restores
from substrate.features.workflows.feature import Workflows
from substrate.kernel.feature import Feature
from substrate.kernel.scheduler.feature import Scheduler
from substrate.policy.approvals.feature import Approvals
from substrate.policy.filters.feature import Filters
from substrate.policy.grants.feature import Grants
from substrate.policy.limits.feature import Limits
from substrate.policy.oidc.feature import Oidc
from substrate.policy.pins.feature import Pins
from substrate.policy.resilience.feature import Resilient
from substrate.policy.rules.feature import Rules
from substrate.store.outgoing.policy import OUTGOING

BUILT_IN: dict[type[Feature], tuple[type[Feature], ...]] = {
    # The kernel's own
    Calls: (),
    Agents: (),
    Providers: (),
    Audit: (),
    TraceExport: (),
    # Policy
    Oidc: (),
    Limits: (),
    Grants: (),
    Rules: (),
    Approvals: (),
    Pins: (Approvals,),
    Resilient: (),
    Filters: (),
    # What agents do together
    Scheduler: (),
    Connected: (),
    Memory: (),
    Mail: (),
    Documents: (),
    Workflows: (Scheduler, Grants, Approvals),
    Conversations: (Scheduler, Workflows),
    Restores: (Scheduler, Mail),
    # What operators see
    History: (),
    Traces: (),
    RecentTraffic: (),
    Console: (),
    Tally: (),
    Metrics: (Tally,),
    Health: (),
}
"""Each feature, with the earlier ones that its constructor takes after the host. They start in this order, and
close in the reverse. The installed adapters follow them."""

SETTINGS: tuple[Setting[Any], ...] = (OUTGOING,)
"""The config keys that belong to no feature."""

TABLES = [f"substrate.{name}" for name in ("daemon", "cluster", "vault", "agents", "calls", "retention")]
"""The migrations of the store and the kernel, which come before any feature's."""

"""The broker's table of contents."""

from typing import Any

from substrate.config.types import Setting
from substrate.doors.telemetry.settings import METRICS
from substrate.features.connected.feature import Connected
from substrate.features.conversations.feature import Conversations
from substrate.features.mail.feature import Mail
from substrate.features.memory.feature import Memory
from substrate.features.workflows.feature import Workflows
from substrate.kernel.commissions.agency import Commissions
from substrate.kernel.feature import Feature
from substrate.kernel.retention.schedule import RETENTION
from substrate.policy.approvals.settings import APPROVALS
from substrate.policy.approvals.webhook import Webhook
from substrate.policy.filters.settings import CHECKED_RESULTS, FILTERS
from substrate.policy.grants.registry import Grants
from substrate.policy.limits.settings import COSTS, LIMITS
from substrate.policy.oidc.settings import OIDC
from substrate.policy.pins.registry import UNPINNED
from substrate.policy.resilience.settings import RESILIENCE
from substrate.policy.rules.settings import OPA_SERVER, RULES
from substrate.store.outgoing.policy import OUTGOING

BUILT_IN: dict[type[Feature], tuple[type, ...]] = {
    Connected: (),
    Memory: (),
    Mail: (),
    Workflows: (Commissions, Grants, Webhook),
    Conversations: (Commissions, Workflows),
}
"""Each feature, with the earlier ones that its constructor takes after the host. They close in reverse order."""

SETTINGS: tuple[Setting[Any], ...] = (
    RULES,
    OPA_SERVER,
    APPROVALS,
    FILTERS,
    CHECKED_RESULTS,
    RESILIENCE,
    UNPINNED,
    COSTS,
    LIMITS,
    RETENTION,
    METRICS,
    OIDC,
    OUTGOING,
)
"""The config keys that belong to no feature."""

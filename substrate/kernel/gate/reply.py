"""A reply is caused by the message that it answers."""

import json
import re

from substrate.base.names import is_name
from substrate.kernel.calls.record import CallRecord
from substrate.kernel.calls.request import Request
from substrate.kernel.ledger.ledger import Ledger
from substrate.model.mailboxes import owner_of
from substrate.store import Store

_ID = re.compile(r"[0-9a-f]{32}")
_MESSAGE = """
SELECT result FROM calls WHERE id = $1 AND agent = $2 AND tool IN ('substrate.send', 'substrate.publish')
AND state = 'succeeded' AND result IS NOT NULL
"""


async def answered_message(store: Store, ledger: Ledger, request: Request) -> None:
    """Whether the agent may answer that message is for `substrate.send` to decide."""
    if request.header.cause is not None:
        return
    parent, to = request.arguments.get("reply_to"), request.arguments.get("to")
    if not (isinstance(parent, str) and _ID.fullmatch(parent) and isinstance(to, str) and is_name(to := owner_of(to))):
        return
    row = await store.fetch_one(_MESSAGE, parent, to)
    if row is None or json.loads(row[0])["structuredContent"].get("to") not in (None, request.agent.name):
        return
    receipt = await ledger.receipt(parent)
    request.likely_cause = CallRecord.from_claims(receipt.claims) if receipt else None

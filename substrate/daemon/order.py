"""The order in which a request meets the checks, and a call the stages around its dispatch.

Each is supplied by the kernel or by a feature, and only for the routes that it applies to.
"""

from substrate.kernel.calls.route import OTHERS, Order

CHECKS = {
    "signature": "The connected agent signed this very header, for this broker, a moment ago.",
    "commission": "A request under one of the broker's own keys is the broker's, and the only call under that key.",
    "body": "The body is the one that was signed for, within the limits, and JSON with one meaning.",
    "grants": "If the call is made under a chain of grants, every link allows it, and so do the rights of its root.",
    "rights": "The agent's rights name this tool and, where they are that narrow, this object.",
    "duplicate": "A request that was admitted before is answered with the first call, and never runs again.",
    "tool": "The tool exists, its provider can be reached, and no guard that was meant for it misses it by a slip.",
    "pin": "The tool's schemas and annotations are those that were first seen, or that an operator has accepted since.",
    "principal": "An agent behind a peer does not reach what belongs to the peer as a whole.",
    "cause": "The call that caused it is one that its agent is serving, and their chain is not too deep.",
    "schema": "The arguments fit the tool's input schema, or have one lossless reading that does.",
    "grants.answers": "Whoever delegated a call has delegated its answers too, on the same conditions.",
    "filters": "No filter blocks the arguments. If one changes them, they travel on under the broker's signature.",
    "rules": "No rule denies the call, nor does the OPA server. Those that hold it are noted for a later check.",
    "issuers": "The rules would let each agent that delegated the call make it too. Those that would hold it do.",
    OTHERS: "A check that an installed package has added.",
    "retry": "A request with no idempotency key is not the retry of a call that is held, or was until just now.",
    "absent": "A call whose provider cannot say what its tools are is not one that must be held.",
    "limits": "The call fits every rate and budget of its agent, of those who delegated it, and of its chain.",
    "asking": "A call of `substrate.approval` is held on its own terms.",
    "hold": "A request that a rule holds is recorded for its approvers.",
    # It must be the last: nothing may be awaited between counting the calls and starting another.
    "capacity": "The broker can take on this call: for so long, at this moment, and beside the agent's others.",
}

# The outermost first. So filters also see what a cache gave, and each attempt has its own turn at the budgets.
STAGES = ("filters", "grants", OTHERS, "resilience", "budgets", "output", "session")

ORDER = Order(CHECKS, STAGES)

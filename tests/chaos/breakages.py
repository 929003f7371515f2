"""Each build of broken.py that the checker must catch: the fault that shows it, the invariant, and what that says."""

import re
from dataclasses import dataclass

from tests.chaos.run import Plan


@dataclass(frozen=True)
class Breakage:
    name: str
    fault: str
    invariant: str
    says: str

    def plan(self, seed):
        return Plan("sqlite", seed, [self.fault], self.name, settling=5)

    def caught_by(self, verdict):
        return next((breach for breach in verdict[self.invariant] if re.search(self.says, breach)), None)


BREAKAGES = [
    Breakage("forgets_mail", "kill_broker", "nothing_is_lost", "accepted, and never delivered"),
    Breakage("ignores_versions", "cut_clients", "nothing_is_lost", "an update was lost"),
    Breakage("forgets_keys", "kill_broker", "nothing_happens_twice", r"had its effect \d+ times"),
    Breakage("forgets_spending", "kill_broker", "no_budget_is_overspent", "on a budget of"),
    Breakage("drops_a_deadline", "cut_clients", "everything_ends", "not ended: the conversation"),
    Breakage("drops_a_timer", "cut_clients", "everything_ends", r"not ended: .* saga\.run"),
    Breakage("tears_the_ledger", "kill_broker", "the_ledger_verifies", "audit verify says: .*Entry 2"),
    Breakage("leaves_children", "kill_broker", "no_process_is_left", r"server\.py"),
    Breakage("crashes_once", "cut_clients", "nothing_crashes", "ZeroDivisionError"),
]

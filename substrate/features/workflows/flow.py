"""Blocks, conditions and loops. From the outside in, a step is: `when`, `for_each`, `repeat`, `success`, its action."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from cachetools import LRUCache, cached

from substrate.base.errors import Reason
from substrate.base.strictjson import JsonObject
from substrate.features.workflows import actions, agent_loop, compensation, evaluation, plans, repeats
from substrate.features.workflows.actions import arguments_of, call
from substrate.features.workflows.checker import UNTRUSTED
from substrate.features.workflows.definition import Step
from substrate.features.workflows.machine import ABSENT, STOPPED, Failed, Machine, Pending, Scope, Skipped, as_arguments
from substrate.features.workflows.needs import in_order
from substrate.features.workflows.side_effects import ran_unheard
from substrate.features.workflows.state import Node, is_first_edition


class _Results(Mapping[str, JsonObject]):
    """`steps`, as expressions read it: those of one block that have ended, and those of the blocks around."""

    def __init__(self, machine: Machine, scope: Scope, own: Mapping[str, Step]) -> None:
        self._machine = machine
        self._nodes = machine.nodes
        self._prefix = scope.path and f"{scope.path}/"
        self._own = own
        self._outer: Mapping[str, JsonObject] = scope.names.get("steps", {})

    def __getitem__(self, name: str) -> JsonObject:
        if name not in self._own:
            return self._outer[name]
        node = self._nodes[self._prefix + name]
        value = self._machine.value_at(self._prefix + name)
        result = {"value": value, "state": node["state"], "error": node.get("error")}
        if is_first_edition(self._machine.run) and node["state"] == "succeeded" and "value" not in node:
            del result["value"]
        return result

    def __iter__(self) -> Iterator[str]:
        return iter([*(name for name in self._own if self._prefix + name in self._nodes), *self._outer])

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _Group:
    """Parts that run side by side. Once one has failed, the others are halted and seen out."""

    def __init__(self, node: Node, scope: Scope) -> None:
        self._memo = node.setdefault("memo", {})
        self._scope = scope
        self.pending = 0

    @property
    def scope(self) -> Scope:
        return replace(self._scope, halting=True) if "failure" in self._memo else self._scope

    def run(self, part: Callable[[], Any]) -> bool:
        """Whether it has ended in a way that lets what needs it go on."""
        try:
            part()
        except Pending:
            self.pending += 1
            return False
        except Failed as failure:
            if self._memo.get("failure", {"reason": STOPPED})["reason"] == STOPPED:
                self._memo["failure"] = failure.error
            return False
        return True

    def walk(self, parts: Callable[[], None]) -> None:
        was_halting = self.scope.halting
        parts()
        if self.scope.halting and not was_halting:  # those before the one that failed have yet to hear of it
            self.pending = 0
            parts()
        if self.pending:
            raise Pending
        if failure := self._memo.get("failure"):
            raise Failed(**failure)


class Flow:
    """The constructs that hold other steps. Each method is walked again after every event, until its node ends."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def block(self, node: Node, steps: Mapping[str, Step], output: Any, scope: Scope) -> Any:
        scope = scope.knowing(steps=_Results(self.machine, scope, steps))
        group, nodes, prefix = _Group(node, scope), self.machine.nodes, scope.path and f"{scope.path}/"

        def parts() -> None:
            ended: set[str] = set()
            for name, needs in _order_of(steps)[0].items():
                if (known := nodes.get(prefix + name)) and known["state"] in ("succeeded", "skipped"):
                    ended.add(name)
                elif ended.issuperset(needs):
                    step, inner = steps[name], group.scope.at(name)
                    if group.run(partial(self._tolerated, step, inner, partial(self.step, step, inner))):
                        ended.add(name)

        group.walk(parts)
        if output is None:
            values = {name: self.machine.value_at(prefix + name) for name in steps}
            return ABSENT if any(value is ABSENT for value in values.values()) else values
        return self.machine.fill(output, scope)

    def step(self, step: Step, scope: Scope) -> Any:
        def work(node: Node) -> Any:
            if step.when and not self.machine.once(node, "when", lambda: self.machine.holds(step.when or "", scope)):
                raise Skipped
            return (self._repeated if step.for_each is None else self._each)(node, step, scope)

        return self.machine.node(scope, step.actions[0], work)

    def _tolerated(self, step: Step, scope: Scope, part: Callable[[], Any]) -> Any:
        """With `on_error: continue`, a part that fails is undone, and then gives null."""
        try:
            return part()
        except Failed as failure:
            if step.on_error == "fail" or failure.error["reason"] in (STOPPED, Reason.NOT_UNDONE):
                raise
            cause = f"It had failed ({failure.error['reason']}): {failure.error['message']}"
        return compensation.undo_within(self.machine, scope.path, cause)

    def _each(self, node: Node, step: Step, scope: Scope) -> Any:
        def listed() -> Any:
            return self.machine.hold(_as_items(self.machine.fill(step.for_each, scope), scope), scope, node["memo"])

        items = self.machine.once(node, "items", listed)
        group, nodes = _Group(node, scope), self.machine.nodes

        def item(index: int) -> Any:
            inner = group.scope.at(index, item=items[index], index=index)
            work = partial(self._repeated, step=step, scope=inner)
            return self._tolerated(step, inner, partial(self.machine.node, inner, "item", work))

        def parts() -> None:
            known = [nodes.get(f"{scope.path}/{index}") for index in range(len(items))]
            begun = [index for index, one in enumerate(known) if one and one["state"] != "succeeded"]
            for index in begun:
                group.run(partial(item, index))
            for index in (index for index, one in enumerate(known) if one is None):
                if group.pending >= step.concurrency:
                    break
                if not group.run(partial(item, index)) and group.scope.halting:
                    break

        group.walk(parts)
        values = [self.machine.value_at(f"{scope.path}/{index}") for index in range(len(items))]
        return ABSENT if any(value is ABSENT for value in values) else values

    def _repeated(self, node: Node, step: Step, scope: Scope) -> Any:
        if step.repeat is None:
            return self._evaluated(node, step, scope)
        memo = node.setdefault("memo", {})
        while True:
            number = memo.setdefault("round", 1)
            if "due_ms" in memo:
                self.machine.wait_until(memo["due_ms"], scope)
                del memo["due_ms"]
            previous = self.machine.value_at(f"{scope.path}/round-{number - 1}")
            inner = scope.at(f"round-{number}", round=number, previous=previous)
            value = self.machine.node(inner, "round", partial(self._evaluated, step=step, scope=inner))
            if self.machine.holds(step.repeat.until, inner.knowing(value=self.machine.readable(value))):
                return value
            if number == step.repeat.max:
                raise Failed(Reason.OUT_OF_BOUNDS, f"After {number} rounds, {step.repeat.until} does not hold.")
            memo |= {"round": number + 1, "due_ms": self.machine.now_ms + round(1000 * (step.repeat.every or 0))}

    def _evaluated(self, node: Node, step: Step, scope: Scope) -> Any:
        if step.success:
            return evaluation.evaluated(self.machine, step, scope, partial(self._undoable, step=step))
        return self._undoable(node, scope.knowing(feedback=None) if scope.plan_rules else scope, step=step)

    def _undoable(self, node: Node, scope: Scope, *, step: Step) -> Any:
        try:
            value = self._action(node, step, scope)
        except Failed:
            # The result may have been an error, so an undo could do harm. A workflow's own undos are known.
            if step.undo and ran_unheard(node) and "inner" not in node:
                fault = "The step's result was withheld, so nobody knows what there is to undo."
                compensation.note_fault(self.machine.run, scope.path, fault)
            raise
        if step.undo and node.get("kept"):
            fault = "The earlier run made this call, and its undo is that run's."
            compensation.note_fault(self.machine.run, scope.path, fault)
        elif step.undo and not self._took_no_case(step, scope):
            compensation.note(self.machine, step.undo, scope, value)
        return value

    def _took_no_case(self, step: Step, scope: Scope) -> bool:
        """Such a route has done nothing, so its undo would take back what never happened."""
        if not step.route or is_first_edition(self.machine.run):
            return False
        cases = (self.machine.nodes.get(scope.at(f"case-{at}").path) for at in range(1, len(step.route) + 1))
        return all(case and case["state"] == "skipped" for case in cases)

    def _call(self, node: Node, step: Step, tool: str, scope: Scope) -> Any:
        machine, over = self.machine, scope.plan_rules
        arguments = lambda: as_arguments(machine.fill(step.arguments, scope))  # noqa: E731
        if "attempts" not in node and not is_first_edition(machine.run):
            given = arguments_of(machine, node, scope, arguments)
            if over:
                repeats.clear_in_plan(machine, node, scope, over, tool, given)
            elif made := repeats.made_before_fork(machine.run, scope.path, tool, given):
                return repeats.stand_in(node, scope.path, made)
        options: Any = {"timeout": step.timeout, "retry": step.retry, "undoable": bool(step.undo)}
        if over:
            # The next plan could repeat a call whose outcome is unknown, so that is settled first.
            options |= {"within": over.within, "undoable": bool(step.undo) or not over.scope.halting}
        return call(machine, node, scope, tool, arguments, **options)

    def _action(self, node: Node, step: Step, scope: Scope) -> Any:
        machine = self.machine
        if step.call:
            return self._call(node, step, step.call, scope)
        if step.steps:
            return self.block(node, step.steps, step.output, scope)
        if step.route:
            return self._routed(step.route, scope)
        if step.agent:
            return agent_loop.agent_loop(machine, step.agent, scope)
        if step.plan:
            return plans.planned(machine, node, step.plan, scope, self.block)
        if step.value is not None:
            return machine.fill(step.value, scope)
        return actions.wait(machine, node, step, scope)

    def _routed(self, cases: tuple[Step, ...], scope: Scope) -> Any:
        for number, case in enumerate(cases, 1):
            inner = scope.at(f"case-{number}")
            value = self._tolerated(case, inner, partial(self.step, case, inner))
            if (node := self.machine.nodes.get(inner.path)) is None or node["state"] != "skipped":
                return value
        return None


@cached(LRUCache(1024), key=id)
def _order_of(steps: Mapping[str, Step]) -> tuple[dict[str, list[str]], object]:
    """Worked out once for each block. The entry holds the block, so that its id cannot pass to another."""
    return in_order(steps), steps


def _as_items(value: Any, scope: Scope) -> list[Any]:
    if not isinstance(value, list):
        raise Failed(Reason.BAD_WORKFLOW, "`for_each` must give a list.")
    if not scope.trusted and len(value) > UNTRUSTED.items:
        raise Failed(Reason.OUT_OF_BOUNDS, f"{len(value)} items are too many. The limit is {UNTRUSTED.items}.")
    return value

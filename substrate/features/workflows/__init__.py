"""Durable workflows. docs/workflows.md is the manual.

A *workflow* is a block of *steps*. A *run* is a call that no node holds: all there is of it is a row. Its state is a
flat map of *nodes*, one for each step, item, round or turn, named by *paths* such as `each/3/fetch`.

After every event the whole workflow is walked from the top. A node that has ended gives its value at once, and one that
must wait raises `Pending`. So each construct reads as straight-line code, and yet the state is plain JSON.

A run keeps the *edition* of the rules that it began under, so that its history always replays. A change to what the
walk does, or to a text that it stores, must leave the earlier editions as they were.

Pure, with no I/O:

    definition, templates   The format, and its expressions.
    checker, needs          What is wrong with a workflow, and the order of its steps.
    aiming                  Whether rules or filters single out its tool.
    drawing, builder        As a diagram, and from Python.
    state, events           Where a run stands, and what can happen to it.
    reducer                 (workflow, state, event) -> effects.
    machine                 One walk: nodes, timers and expressions. `calling` makes calls on it.
    flow                    Blocks, conditions, loops and waits.
    evaluating              Success criteria, and what follows from a verdict.
    planning, plans         Asking a planner, and reading its answer. `roles` lets any tool play a part.
    looping, context        The agent loop, and what its model is shown.
    standing, undoing       Which effects a run has left, and taking them back.
    repeats, forking        Keeping a plan, a model or a fork from making a call again.
    resolving               A person's word on an unknown call.
    answers, ending         From a call's outcome to an event, and from an ended run to an outcome.

At the edge:

    loading, catalogue      From files, and as tools.
    rows, engine, intake    Runs in the store, their effects, and their beginnings and ends as calls.
    starters                Whether a run's agent may still have it.
    tools, viewing          The built-in tools.
"""

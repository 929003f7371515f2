"""AgentsNet's five tasks, played on plain mail and under the referee. docs/internals/coordination.md has the method.

A *trial* is one task on one graph with one seed, and a *run* is a trial on one medium. A *player* is shown a `View`
and returns a `Move`, and cannot tell which medium carries it.
"""

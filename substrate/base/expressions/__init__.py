"""CEL, as rules, grants, workflows, plans and protocols write it. No I/O and no clock: the same input, the same result.

expression      Checks a source and evaluates it. Begin here: the rest of the broker needs only this.
syntax, tree    From the text to a tree, and what a tree reads from its context.
evaluator       From a tree to a function, in some dialect. `values` has the types, and the ways to fail.
dialect         A table of what each operator and function does with each type, and the meter of their work.
current         Today's dialect, made of `numbers`, `text`, `times` and `comparison`.
first_edition   The dialect of release 0.1.0, for the runs and conversations that it stored.
"""

from substrate.base.expressions.expression import EDITION, Expression
from substrate.base.expressions.tree import PRESENCE, absent, weight
from substrate.base.expressions.values import Undecided

__all__ = ["EDITION", "PRESENCE", "Expression", "Undecided", "absent", "weight"]

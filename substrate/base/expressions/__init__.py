"""CEL, as rules, grants, workflows, plans and protocols write it. No I/O and no clock: the same input, the same result.

expression      Checks a source and evaluates it. The rest of the broker needs only this.
syntax, tree    From the text to a tree.
paths           What a tree reads from its context.
evaluator       From a tree to a function, in some dialect.
dialect         A table of what each operator and function does with each type.
current         Today's dialect, made of `numbers`, `text`, `times`, `containers` and `comparison`.
first_edition   The dialect of release 0.1.0, for the runs and conversations that it stored.
values          The types, and the ways in which an evaluation fails.
meter           Counts an evaluation's work, and ends it at a bound.
advice          What `check` says of arithmetic that may not give what its author expects.
"""

from substrate.base.expressions.expression import EDITION, Expression
from substrate.base.expressions.paths import PRESENCE, absent, weight
from substrate.base.expressions.values import Undecided

__all__ = ["EDITION", "PRESENCE", "Expression", "Undecided", "absent", "weight"]

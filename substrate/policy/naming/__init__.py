"""Finds the names in a config that match nothing. A guard that is aimed at such a name guards nothing.

mention     A name that the config uses, and what follows if it matches nothing.
mentions    Where a config has them.
conditions  Those inside a rule's condition.
known       What there is for them to match.
spelling    Which names are close to one another.
tools       Judges patterns of tools, and a provider's excluded tools.
arguments   Judges the arguments that a rule reads.
matching    Judges the rest, and is the way in. It and all of the above do no I/O.
watch       Keeps the judgement current in a running broker, and says which tools it withholds.
"""

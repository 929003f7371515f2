"""Editions of the referee's rules. A conversation keeps the one that it was opened under, so its transcript replays.

The opening event and the position both carry it. Release 0.1.0 wrote none, and its rules are the first edition.
An edition has the same number as that of the expressions which it evaluates.
"""

FIRST = 1
CURRENT = 2

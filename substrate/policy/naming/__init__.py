"""Finds the names in a config that match nothing. A guard that is aimed at such a name guards nothing.

`mentions` lists the names that a config uses, and `known` what there is to match. Begin with `unmatched`, which judges
them without I/O, helped by `tools` and `spelling`. `feature` keeps that judgement current in a running broker.
"""

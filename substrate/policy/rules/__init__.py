"""An operator's rules, which can deny a call that the rights allow, or hold it for approval.

settings   The config's `rules` and `opa`.
scope      Which calls a rule's patterns reach.
defaults   A call's arguments as its tool will read them.
verdict    What the rules make of one call. No I/O.
opa        The same question, put to an OPA server.
explain    The gate, run dry.
replay     Recorded calls, judged by a proposed config.
"""

"""An operator's rules, which can deny a call that the rights allow, or hold it for approval.

settings   The config's `rules` and `opa`.
scope      Which calls a rule's patterns reach.
verdict    What the rules make of one call. No I/O.
opa        The same question, put to an OPA server.
explain    The gate, run dry.
replay     Recorded calls, judged by a proposed config.
syntax, facts, functions    The bounds that `substrate.expressions` puts around CEL.
"""

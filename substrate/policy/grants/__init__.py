"""Delegation: an agent passes a part of its rights to another, by signing a grant that no broker need have seen.

grant    The signed text, which names keys.  (`substrate_identity.grants`)
chain    The same with agents for the keys, as a receipt shows it. Every decision is made on this.  (`chain`)
root     The first issuer, whose right is being used.
deposit  A grant that its holder has left with the broker, to be used without being sent.  (`registry`)
"""

"""Two brokers as each other's peers. Their calls and mail are any peer's; this adds what only brokers need.

pairs      Which peers are brokers, with which key, and what they call us.
pairing    Accepting an invitation, and parting.
receipts   The other broker's receipt, checked and kept with ours.
commands   Their part of `substrate didcomm`.
"""

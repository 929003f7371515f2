"""A mediator for peers that are often offline. It has no queue of its own: what it holds is the peer's mail.

rights          What a peer needs in order to be mediated. The CLI reads this without the extra `didcomm`.
recipients      Which DIDs lead to which peer, and the tools that change that.
coordination    coordinate-mediation/3.0
forwarding      routing/2.0
pickup          messagepickup/3.0
"""

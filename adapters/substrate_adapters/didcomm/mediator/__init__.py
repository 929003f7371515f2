"""A mediator for those that are often offline. Begin with `clients`.

A *client* is an enrolled peer or, if the config allows, a *stranger*. It registers DIDs, anyone sends
`forwards` for those, and it fetches them by `pickup`. A peer's wait in its ordinary mailbox.
"""

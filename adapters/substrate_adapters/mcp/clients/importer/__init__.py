"""`substrate import`: moving servers from a client to the broker, and back.

A `proposal` holds the `plan`, and is shown for consent. The `transfer` then makes the `copies`, gives each a `trial`,
and raises the client's `timeouts`. It keeps a `record`, from which `undo` and the doctor's `checkup` work.
"""

"""`substrate import`: moving servers from a client to the broker, and back."""

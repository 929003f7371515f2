"""What every call passes through. It knows no feature, but says here what one is.

agents, providers, ledger, retention   The services that calls stand on, none of which imports `calls`.
record                                 What is known of a call.
calls                                  A request's way from a door to its outcome.
feature, adapter                       What a feature declares, and the `Host` that it is handed.
"""

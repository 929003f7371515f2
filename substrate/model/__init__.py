"""The values that cross every border: envelopes, calls, receipts, questions, and what a provider is.

Begin at `envelope`, `call` and `provider`. The client shares them, so this folder imports `base` alone.
"""

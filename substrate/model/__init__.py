"""The values that cross every border: envelopes, calls, receipts, questions, and what a provider is."""

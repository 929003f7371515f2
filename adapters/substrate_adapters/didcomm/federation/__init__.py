"""Two brokers as each other's peers. Their calls and mail are any peer's; this adds `pairing` and `receipts`."""

"""`substrate demo`: a `story` in chapters, played on a `stage` with a real broker, and printed by the `narrator`.

With `--console`, the `showroom` runs a `shop` on that stage instead. Both cross `bridges`, and use the `props`.
"""

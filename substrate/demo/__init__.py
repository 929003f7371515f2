"""`substrate demo`: a `story` in chapters, played on a `stage` with a real broker, and printed by the `narrator`."""

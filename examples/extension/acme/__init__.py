"""Two additions to Substrate, each in a folder of its own: `units` brings providers, and `freeze` a check."""

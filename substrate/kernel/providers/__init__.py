"""What can be called: the providers of this node, and their tools.

`catalogue` has a `handle` for each provider, made from a `plan`. `view` is the catalogue as one agent sees it, and
`builtin` makes the providers `admin` and `substrate` out of the features' marked methods.
"""

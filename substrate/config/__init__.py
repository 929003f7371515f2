"""Reads and checks config files. It knows no feature: each declares its own keys as `types.Setting`s.

Begin with `model` for what a `Config` holds, and `load` for how a file becomes one. `source` remembers each key's line,
so that `validation` can name it. `variables`, `secrets` and `credentials` keep secrets out of files and messages.
"""

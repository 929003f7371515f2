"""The `substrate` command: thin callers of the built-in tools, one file to a group."""

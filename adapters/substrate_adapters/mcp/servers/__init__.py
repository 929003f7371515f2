"""From an entry in the config to a server that could be started."""

"""The config file: read as people save it, checked by pydantic, with every fault named by file, line and key."""

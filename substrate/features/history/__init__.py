"""Each config that was loaded, without its secrets.

redaction   What of a config may be kept. No I/O.
versions    The table, and the operator's tools for it.
"""

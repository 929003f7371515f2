"""The config files of MCP clients.

files/      JSON with comments, and TOML: read with their lines, and edited without disturbing the rest.
(here)      A *dialect* is one client's way of spelling servers. Reading *translates* each into an entry of our own
            config. A *pointer* is a client's entry that leads to the broker.
moving/     `substrate import`, which copies the entries and leaves pointers in their place, and its undoing.
"""

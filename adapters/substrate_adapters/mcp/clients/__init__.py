"""The config files of MCP clients. Begin with `client_file`, which reads one as a list of servers.

files/       JSON with comments, and TOML: read with their lines, and edited without disturbing the rest.
dialects     A *dialect* is one client's way of spelling servers. `places` tells which one a file is in.
translation  Makes each server into an entry of our own config, with `references` respelling its variables.
pointers     A *pointer* is a client's entry that leads to the broker.
includes     Serves a client's file as it is.
importer/    Copies the entries to our config and leaves pointers in their place, or undoes that.
commands     `substrate import` and `substrate connect`.
"""

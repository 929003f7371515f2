"""Finds out why a broker will not start or work. It changes nothing, and needs no running broker.

finding      What a check says.
examination  Which checks are run, in which order.
config       The config, and the commands, variables and extras that it needs.
names        The names in the config that match nothing.
machine      Keys and ports.
store        The database, its disk and its clock.
broker       What a running broker says of itself.
"""

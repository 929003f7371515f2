"""Who may call: agents, their credentials and their rights.

Begin with `agent` for the values, `roster` for all of them at one moment, and `registry` for the roster in force.
"""

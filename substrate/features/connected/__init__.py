"""Agents on `Connect` streams: who is online, and the tools that they serve there.

An instance is one stream, and an offer the tools that it last named. Every node knows every offer, so an agent is a
provider on all of them, and each call is run on a node that has an instance. Begin at `feature`.
"""

"""Reaching other machines, directly or through a proxy. Clients and the broker both use it.

url, addresses  What a URL names, and what kind of address an IP is.
proxies         Which proxy an environment chooses, decided without I/O.
tunnels         A connection through a proxy.
relay           gRPC through a proxy.
"""

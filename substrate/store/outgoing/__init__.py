"""The one guard on requests to addresses that were learned from outside, and the one way through a proxy.

policy     What may be dialled, decided without I/O.
guard      Resolves, asks the policy, and follows redirects, within limits of size and time.
network    The real resolver, and the connector that makes one exchange with one address.
proxies    Which proxy an environment chooses, decided without I/O.
tunnels    A connection through a proxy.
transport  HTTP by either route, for the guard and for every other client.
relay      gRPC through a proxy.
"""

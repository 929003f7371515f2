"""The one guard on requests to addresses that were learned from outside.

policy     What may be dialled, decided without I/O.
guard      Resolves, asks the policy, and follows redirects, within limits of size and time.
exchange   The real resolver, and the connector that makes one exchange with one address.
transport  HTTP by either route, for the guard and for every other client.
"""

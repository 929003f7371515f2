"""The gRPC door. `server` listens, `service` has the methods, and `stream` the batched one that the SDK uses."""

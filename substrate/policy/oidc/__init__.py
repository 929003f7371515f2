"""JWTs from the identity providers that the config trusts, as a credential at every door. Begin with `feature`."""

"""`make bench`: Substrate beside its peers, in one run. docs/internals/performance.md gives the method."""

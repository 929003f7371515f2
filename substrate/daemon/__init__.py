"""Lists the features and starts them.

features        The table of contents: every built-in feature, in order. Begin here.
order           The order of the checks that they supply.
assembly        Builds the kernel and the features on a store. `serve` adds listeners to that, and `embedded` clients.
config          Reads a config with all the features' keys. `configurator` puts one in force.
shared_config   The keys that every node enforces alike.
keys, rotation  The broker's own key.
"""

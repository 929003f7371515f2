"""Starting, sharing, retiring and restarting the instances of each server."""

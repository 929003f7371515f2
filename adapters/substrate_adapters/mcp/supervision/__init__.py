"""Starting, sharing, retiring and restarting the instances of each server. Begin with `provider`.

instance   One child process or HTTP session. The `table` says which serves a caller.
limit      The cap on the children of all servers together.
states     Which clients have left something in a server, and how they learn that it is gone.
tools      Which tools each agent sees. `outcomes` says what it is told of a failure.
"""

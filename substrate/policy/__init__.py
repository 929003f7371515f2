"""What decides whether a call may run, and on what terms. Each folder is one feature: begin with its `feature`.

They share `scope` (which calls a pattern reaches), `facts` (what a condition may read of a call) and `defaults` (the
arguments as the tool will read them). Each works out once for a route what can reach it, and adds nothing otherwise.
"""

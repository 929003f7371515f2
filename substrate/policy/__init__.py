"""What decides whether a call may run, and on what terms. Each folder is one feature: begin with its `feature`.

Each works out once for a route what can reach it, and adds nothing otherwise. They share `scope`, which says what calls
a pattern reaches, and `facts`, which a condition may read.
"""

"""What lets any number of nodes serve as one broker. They elect no leader, and speak only through the store.

    membership   Each node holds a lease. What belonged to a node whose lease has ended is cleared up by any other.
    replicas     What each node keeps in memory, such as the roster, and how it stays as the store has it.
    queue        The one leased, fenced queue with due times.

A broker on SQLite is a cluster of one, and runs the same code.
"""

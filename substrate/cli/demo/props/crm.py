"""A server that cannot start, since the demo gives it no database."""

import sqlite3

if __name__ == "__main__":
    sqlite3.connect("file:customers.db?mode=ro", uri=True)

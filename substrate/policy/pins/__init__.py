"""Each tool's definition is kept when it is first seen. One that changes is withheld until an operator accepts it."""

"""The protocols and the like that are in force, and each version that something running was begun with."""

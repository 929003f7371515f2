"""Built-in tools about providers. The catalogue that they read and change is in `kernel/providers`.

feature   Restarting and disabling a provider, and hearing of its changes.
search    `substrate.find_tools`, whose order of results `ranking` decides.
"""

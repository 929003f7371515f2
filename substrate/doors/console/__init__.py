"""The web console. It is one more door: its pages call the same built-in tools as the CLI, as the agent logged in.

sessions   One-time links, and the sessions that they and tokens become.
door       The HTTP: files, logging in and out, and calls.
static/    The pages, as ES modules with no build step. `dom.js` is their only way to make an element.
"""

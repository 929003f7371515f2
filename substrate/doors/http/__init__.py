"""The HTTP server, behind which every HTTP door is an ASGI app. Begin with `listener`.

listener     One listening socket: which hosts and pages it answers, and which app has each path.
connection   HTTP/1.1 on one connection, as ASGI.
origins      Which host names and web pages are accepted.
sockets      Binding an address, and what is checked before that.
health       Liveness and readiness.
"""

"""`substrate stdio` for a broker that is reached over HTTP. The relay is the same as for the home's socket.

Here its connection leads to a thread, which adds what HTTP has and stdio lacks.

    connection  One such connection: sends each message its way, and gives back the responses.
    eras        A legacy client's session and stream, and a modern client's headers.
    client      One HTTP exchange with the door, wherever it is now. It tells what was *unsent* from what was *lost*.
"""

"""Durable mail between agents: mailboxes, topics and work queues.

A message is the call that sent it. Its id is that call's, and its envelope is stored once, with that call. A mailbox
holds only items of the one queue that point there. A subscription is another mailbox, which publishers fill.

    names          How mailboxes, topics and patterns are spelled and matched.
    boxes          What a mailbox holds, counted, and each move that a message can make.
    subscriptions  Who subscribes to what, and which mailboxes an agent may read now.
    letters        Messages as their recipient is shown them.
    sending, receiving, peeking, topics, upkeep     The built-in tools.
"""

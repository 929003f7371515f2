"""Durable mail between agents: mailboxes, topics and work queues.

A message is the call that sent it. Its id is that call's, and its envelope is stored once, with that call. A mailbox
holds only items of the one queue that point there. A subscription is another mailbox, which publishers fill.

Begin with `boxes`, which makes every move of a message, and then `send` and `receive`. Adapters use only `peers`.
"""

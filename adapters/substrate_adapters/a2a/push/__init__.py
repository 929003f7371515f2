"""Push notifications for the tasks of the A2A door. The broker sends them itself, so no provider sees a webhook.

No notification is stored. One of the `webhooks` is a mark in its task's stored updates, and one item in the queue.
Whichever node holds the item follows the task from that mark, and `delivery` posts what it finds, a request at a time.
Only `webhooks` works without the extra `a2a`.
"""

# To take part needs no right. These let the author open a review, and put the tools on its MCP client's list.
agents:
  author:
    allow: ["substrate.conversation_open:review", substrate.conversation_wait, substrate.conversation_move]
  editor: {}

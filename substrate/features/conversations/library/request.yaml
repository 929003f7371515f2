protocol: request
description: One agent asks, and another replies or declines. The responder may ask twice what was meant.
roles: {requester: 1, responder: 1}
start: asking
states:
  asking:
    description: The requester says what it needs. If the responder asked what was meant, it answers that.
    deadline: {after: 10m, to: abandoned}
    limit: {visits: 3, to: unclear}
    moves:
      ask:
        description: Make the request, with all that the responder needs to meet it.
        by: requester
        schema: &text
          type: object
          required: [text]
          properties: {text: {type: string, minLength: 1}}
          additionalProperties: false
        to: answering
  answering:
    description: The responder meets the request. There is one reply, so it must be the answer and not a promise of one.
    deadline: {after: 30m, to: abandoned}
    moves:
      reply: {description: Give the complete answer., by: responder, schema: *text, to: replied}
      clarify: {description: Ask what you must know in order to answer., by: responder, schema: *text, to: asking}
      decline:
        description: Say why you cannot or will not answer.
        by: responder
        schema:
          type: object
          required: [reason]
          properties: {reason: {type: string, minLength: 1}}
          additionalProperties: false
        to: declined
  replied: {end: success, result: last.reply.body}
  declined: {end: failure, result: last.decline.body}
  unclear: {end: failure, description: The request was still unclear at the third try.}
  abandoned: {end: failure}

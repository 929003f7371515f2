"""A reviewer with the Python SDK. It wants a release note to be specific."""

import substrate

with substrate.Client("editor") as client:
    review = client.conversations.next_turn().conversation
    for turn in review:
        if "some things" in turn.last("submit")["text"]:
            print("editor: revise")
            turn.move("revise", {"comment": f"Say what changed. Draft {turn.number // 2} does not."})
        else:
            print("editor: accept")
            turn.move("accept")
    print("editor:", review.outcome().result)

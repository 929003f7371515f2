"""An agent that calls a running broker through the Python SDK, and signs with its key in the broker's home."""

import substrate

with substrate.Client("support") as client:
    print("tools:", ", ".join(tool["name"] for tool in client.tools()))

    print("time:", client.call("clock.get_current_time", {"timezone": "Europe/Lisbon"}).text)

    # The key makes this one refund however often the program runs.
    refund = client.call("billing.refund", {"order": "A-1001", "amount": 40}, idempotency_key="ticket-7")
    print("refund:", refund.value)

    claims = refund.verify(client.info().broker)
    print(f"receipt: {claims['agent']} called {claims['tool']}, {claims['assurance']}, {claims['state']}")

    balances = client.call("billing.balances", on_event=lambda event: print("progress:", event.data))
    print("balances:", balances.value)

    try:
        client.call("billing.write_off", {"order": "A-1001"})
    except substrate.CallError as error:
        print(f"{error.call.state}: {error}")

"""Calls the tool of the Node agent in node/provider.js, and checks who signed the answer."""

import substrate

with substrate.Client("support") as client:
    (courier,) = client.call("substrate.directory", {"name": "courier"}).value["agents"]
    print("courier offers", [tool["name"] for tool in courier["tools"]])

    call = client.call("courier.quote", {"kilos": [1, 2.5]}, on_event=lambda event: print("progress:", event.data))
    claims = call.verify(client.info().broker)

    print("quote:", call.value)
    print("signed by courier:", claims["result_assurance"] == "signed" and claims["provider_did"] == courier["did"])

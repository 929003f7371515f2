"""DIDComm v2.1 envelopes. docs/reference/didcomm-envelopes.md lists what is supported and checked.

From the outside in, an envelope has up to three layers around its `Message`, each optional:

    anoncrypt   only the recipient can read it
    authcrypt   the same, and the recipient alone learns who sent it
    signature   anyone who reads it can prove who sent it

`seal` puts them on and `unseal` takes them off.
Nothing here keeps state, so refusing a replay is the caller's job. Importing this package needs the extra `didcomm`.
"""

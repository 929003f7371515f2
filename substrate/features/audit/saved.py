"""Checkpoints and receipts that someone saved earlier, to hold the ledger to."""

from base64 import b64decode
from pathlib import Path
from typing import Any

from substrate.base import strictjson
from substrate.base.errors import Reason, SubstrateError
from substrate.base.strictjson import JsonObject
from substrate.base.textfile import read_text
from substrate.kernel.ledger.checkpoint import Checkpoint
from substrate.kernel.ledger.verifier import Witness
from substrate.model.envelope import SALT_BYTES, salted_hash
from substrate.model.lineage import Lineage
from substrate.model.receipt import Receipt, covers_error


def load_checkpoints(path: Path, broker: Lineage) -> list[Witness]:
    """One file, or every file of a folder that is not hidden."""
    try:
        files = sorted(path.iterdir()) if path.is_dir() else None
    except OSError as error:
        raise SubstrateError(Reason.BAD_FILE, f"Cannot read {path}: {error.strerror}.") from None
    files = [path] if files is None else [file for file in files if not file.name.startswith(".") and file.is_file()]
    if not files:
        raise SubstrateError(Reason.BAD_FILE, f"{path} holds no checkpoint. Name the folder that they are saved in.")
    return [Witness(load_checkpoint(file, broker), f"the checkpoint {file}") for file in files]


def load_checkpoint(path: Path, broker: Lineage) -> Checkpoint:
    """A signed note, or JSON that has one as `checkpoint`."""
    text = read_text(path)
    return Checkpoint.verified(str(_json_object(text).get("checkpoint", text)), broker, str(path))


def load_receipt(path: Path, broker: Lineage) -> Receipt:
    """A DSSE envelope, or the output of `substrate call --json`, which must then agree with its receipt."""
    saved = _json_object(read_text(path))
    try:
        receipt = Receipt.from_json(saved.get("receipt", saved))
    except SubstrateError:
        raise SubstrateError(
            Reason.BAD_FILE, f"{path} holds no receipt. Save the output of `substrate call --json` for an ended call."
        ) from None
    try:
        claims = receipt.verify(broker.current, handovers=broker.to_json())
    except SubstrateError as error:
        raise SubstrateError(error.reason, f"{path}: {error.message}") from None
    if "receipt" in saved and (member := _unsigned_member(saved, claims)):
        raise SubstrateError(
            Reason.BAD_RECEIPT,
            f"{path}: the receipt is genuine, but the {member} beside it is not what the broker signed for. It was "
            "edited, had its keys sorted, or held a secret, which is never signed. To check only the receipt, save "
            "that member by itself.",
        )
    return receipt


def load_handovers(path: Path) -> list[Any]:
    handovers = _json_object(read_text(path)).get("handovers")
    if not isinstance(handovers, list):
        raise SubstrateError(
            Reason.BAD_FILE, f"{path} holds no hand-overs. Save them with `substrate audit handovers -o FILE`."
        )
    return handovers


def _unsigned_member(call: JsonObject, claims: JsonObject) -> str | None:
    for name in ("id", "agent", "tool", "state"):
        if name in call and call[name] != claims.get(name):
            return name
    if call.get("result") is not None and not _is_signed_result(call, claims):
        return "result"
    if call.get("error") is not None and not _is_signed_error(call, claims):
        return "error"
    return None


def _is_signed_error(call: JsonObject, claims: JsonObject) -> bool:
    try:
        error = SubstrateError.from_json(call["error"])
        return covers_error(claims, b64decode(call.get("salt", "")), error, pruned="pruned" in error.details)
    except (KeyError, TypeError, ValueError, AttributeError):
        return False


def _is_signed_result(call: JsonObject, claims: JsonObject) -> bool:
    # The file has the result as data. The broker stores results as `dump` writes them, so that gives the same bytes.
    try:
        salt, result = b64decode(call["salt"]), strictjson.dump(call["result"])
    except (KeyError, TypeError, ValueError):
        return False
    return len(salt) == SALT_BYTES and salted_hash(salt, result) == claims.get("result_hash")


def _json_object(text: str) -> JsonObject:
    try:
        value: Any = strictjson.load(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}

"""Idempotency keys.

A key's record only says where to look for the write: in the versions of `name` after
`previous_version`. The proof of the write is the record's id in a version's manifest, which is
committed atomically with the version. So a crash cannot separate the two, and of two concurrent
requests with one key, the one that loses the version number finds the other's version.
"""

import hashlib
import secrets
from typing import NamedTuple

from gpserve.errors import Conflict, InvalidInput
from gpserve.store.backends.base import BlobStore, Buffers
from gpserve.store.packing import DecodeError, pack_record, unpack_record

IDEMPOTENCY_DIRECTORY = "claims"


class IdempotencyRecord(NamedTuple):
    id: str
    """The digest of the key."""
    fingerprint: str
    """The digest of the request that the key was first sent with."""
    name: str
    previous_version: int
    """The model's highest version number when the key was registered."""
    nonce: str
    """Makes the stored bytes of concurrent requests differ, as `create_blob` requires."""
    version: int | None = None
    """The version written, or 0 for a deletion; None until the write is known to be complete."""


def register_key(
    blobs: BlobStore, key: str, fingerprint: str, name: str, previous_version: int
) -> IdempotencyRecord:
    """Return the record of `key`, which is created unless the key was used before."""
    key_digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]
    record = IdempotencyRecord(
        key_digest, fingerprint, name, previous_version, secrets.token_hex(8)
    )
    blob_key = f"{IDEMPOTENCY_DIRECTORY}/{record.id}"
    while not blobs.create_blob(blob_key, _encode_record(record)):
        if (data := blobs.read_blob(blob_key)) is not None:
            existing = _decode_record(data)
            if existing.fingerprint != fingerprint:
                raise InvalidInput(
                    "This Idempotency-Key was already used with a different request. "
                    "Send a new key with each new write."
                )
            return existing
    return record


def record_outcome(blobs: BlobStore, record: IdempotencyRecord, version: int) -> None:
    """Store the version, so that the write is not repeated even after that version is deleted."""
    completed = record._replace(version=version)
    blobs.write_blob(f"{IDEMPOTENCY_DIRECTORY}/{record.id}", _encode_record(completed))


def _encode_record(record: IdempotencyRecord) -> Buffers:
    """The document's keys are part of stored format 1."""
    document = {
        "id": record.id,
        "fingerprint": record.fingerprint,
        "name": record.name,
        "since": record.previous_version,
        "token": record.nonce,
        "version": record.version,
    }
    return pack_record(document, {})


def _decode_record(data: bytes) -> IdempotencyRecord:
    try:
        document = unpack_record(data).document
    except DecodeError as error:
        raise Conflict(
            f"The stored record of this Idempotency-Key {error}. Check the model's versions to "
            "see whether the write happened, and if it did not, send it with a new key."
        ) from None
    return IdempotencyRecord(
        id=document["id"],
        fingerprint=document["fingerprint"],
        name=document["name"],
        previous_version=document["since"],
        nonce=document["token"],
        version=document["version"],
    )

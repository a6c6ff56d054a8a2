"""Short names for things, which are equal when the things are."""

import hashlib
import json


def digest(*things: object) -> str:
    """Of anything that JSON can hold."""
    return digest_of_bytes(json.dumps(things, sort_keys=True).encode())


def digest_of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]

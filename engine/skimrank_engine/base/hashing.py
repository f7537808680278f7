import hashlib
import json


def digest(*parts: object) -> str:
    """A 128-bit key for bytes and JSON values. It is cryptographic because a server's clients choose the content."""
    state = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        state.update(len(data).to_bytes(8, "little"))
        state.update(data)
    return state.hexdigest()[:32]

"""History is kept under 64-bit hashes, so that the database holds no address, domain or Message-ID."""

import struct
from hashlib import blake2b
from typing import Literal, NamedTuple

NO_KEY = 0


class Keys(NamedTuple):
    """What history can know about one message."""

    sender: int
    domain: int
    replies: tuple[int, ...]
    links: tuple[int, ...]


def key_of(kind: Literal["address", "domain", "link", "message"], name: str) -> int:
    if not name:
        return NO_KEY
    digest = blake2b(f"{kind}:{name.lower()}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def pack_keys(keys: tuple[int, ...]) -> bytes:
    return struct.pack(f"<{len(keys)}q", *keys)


def unpack_keys(packed: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(packed) // 8}q", packed)

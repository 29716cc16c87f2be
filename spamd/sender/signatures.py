"""Verifies DKIM signatures (RFC 6376, 8463) and ARC chains (RFC 8617) with keys that were fetched before.

dkimpy checks the fields and reads the keys, and cryptography and PyNaCl check the numbers. The hashing is
done here, where it takes a third of dkimpy's time, once for all signatures and piece by piece.
"""

import base64
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import dkim
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicNumbers
from cryptography.hazmat.primitives.asymmetric.utils import Prehashed
from cryptography.hazmat.primitives.hashes import SHA1, SHA256
from dkim.canonicalization import CanonicalizationPolicy, InvalidCanonicalizationPolicyError, Relaxed
from dkim.util import InvalidTagValueList, parse_tag_value
from nacl.exceptions import BadSignatureError

from spamd.mail.domains import ascii_host
from spamd.mail.spacing import with_single_blanks
from spamd.mail.window import Raw
from spamd.sender.hops import same_owner
from spamd.sender.results import Result, results_in, tags_in

Field = tuple[bytes, bytes]
Tags = dict[bytes, bytes]

HEADER_BYTES = 256 * 1024
_MOST_FIELDS = 1000
_MOST_SIGNATURES = 6
_MOST_AUTHORS = 3
_MOST_ARC_SETS = 10
_LONGEST_SIGNATURE = 8192
_KEY_BITS = range(1024, 8193)
_LARGEST_EXPONENT = 2**64
# Over all of a message's signatures. One that would need more is undecided.
_HASHED_BYTES = 32 * 1024 * 1024
_PIECE_BYTES = 256 * 1024

FIELD = re.compile(rb"^([!-9;-~]++)[ \t]*+:(.*+\n(?:[ \t].*+\n)*+)", re.MULTILINE)
_SIGNATURE_VALUE = re.compile(rb"([;\s]b\s*+=)(?:[\sa-zA-Z0-9+/=]*[a-zA-Z0-9+/=])?")
# dkimpy's patterns take more than linear time on a long run of white space.
_LONG_GAP = re.compile(rb"\s{20,}")
_MALFORMED = (
    dkim.DKIMException,
    InvalidCanonicalizationPolicyError,
    InvalidTagValueList,
    ValueError,
    LookupError,
    TypeError,
    AssertionError,
)
_PREHASHED = {"sha256": Prehashed(SHA256()), "sha1": Prehashed(SHA1())}
_ARC_FIELDS = (b"arc-authentication-results", b"arc-message-signature", b"arc-seal")


class Chain(NamedTuple):
    result: str
    # Each sealer of a valid chain with the results that it recorded, the last to seal first.
    sealers: tuple[tuple[str, list[Result]], ...] = ()


class _Key(NamedTuple):
    key: Any
    bits: int
    kind: bytes
    tags: Tags

    def verifies(self, hashed: Any, signature: bytes) -> bool:
        try:
            if self.kind == b"ed25519":
                self.key.verify(hashed.digest(), signature)
            else:
                # Some signers leave out a leading zero.
                whole = signature.rjust((self.bits + 7) // 8, b"\0")
                self.key.verify(whole, hashed.digest(), PKCS1v15(), _PREHASHED[hashed.name])
        except (BadSignatureError, InvalidSignature):
            return False
        return True


class _Undecided(Exception):
    """The key could not be fetched, or the work would be too much."""


class SignedMessage:
    def __init__(self, block: bytes, raw: Raw, body_start: int, keys: Mapping[str, bytes | None]) -> None:
        """Lines end in CRLF as sent, or in LF as stored. A key that `keys` lacks was not asked for."""
        self._is_stored = b"\r" not in raw[max(body_start - 2, 0) : body_start]
        sent = block.replace(b"\n", b"\r\n") if self._is_stored else block
        fields: list[Field] = FIELD.findall(sent[:HEADER_BYTES])
        self._fields = fields[-_MOST_FIELDS:]
        self._has_all_fields = len(sent) < HEADER_BYTES and len(fields) <= _MOST_FIELDS
        self._raw = raw
        self._body_start = body_start
        self._keys = keys
        self._hashes: dict[tuple[bool, str, int | None], tuple[bytes, bool]] = {}
        self._budget = _HASHED_BYTES

    def dkim_results(self, authors: Sequence[str] = ()) -> list[Result]:
        """Check the authors' signatures first. One that lies past a limit is `temperror`, not a failure."""
        signatures = [
            (field, ascii_host(tags_in(field[1].decode(errors="replace")).get("d", "")))
            for field in self._fields
            if field[0].lower() == b"dkim-signature"
        ]
        signatures.sort(
            key=lambda each: not any(same_owner(each[1], name) for name in authors[:_MOST_AUTHORS])
        )
        results = [
            Result("dkim", self._dkim_result(field), domain)
            for field, domain in signatures[:_MOST_SIGNATURES]
        ]
        results += [Result("dkim", "temperror", domain) for _, domain in signatures[_MOST_SIGNATURES:][:1]]
        if not self._has_all_fields:
            # A signature, or a field that it covers, may be among those that were left out.
            results = [result for result in results if result.result == "pass"]
            results += [Result("dkim", "temperror", name) for name in authors[:_MOST_AUTHORS] or [""]]
        return results or [Result("dkim", "none")]

    def _dkim_result(self, field: Field) -> str:
        try:
            tags = _tags(field)
            dkim.validate_signature_fields(tags)
            names = _listed(tags[b"h"])
            if b"from" not in names:
                return "permerror"
            intact, whole = self._body_matches(tags)
            if not intact or not self._is_valid(field, tags, names, self._fields):
                return "fail"
        except _Undecided:
            return "temperror"
        except _MALFORMED:
            return "permerror"
        # Anyone can add to a body that is signed in part, and SHA-1 is withdrawn (RFC 8301).
        return "pass" if whole and tags[b"a"] != b"rsa-sha1" else "policy"

    def arc_chain(self) -> Chain:
        fields = [field for field in self._fields if field[0].lower() in _ARC_FIELDS]
        if not fields:
            return Chain("none")
        if not self._has_all_fields:
            return Chain("temperror")
        try:
            sets = _arc_sets(fields)
            if not self._chain_is_valid(sets):
                return Chain("fail")
        except _Undecided:
            return Chain("temperror")
        except _MALFORMED:
            return Chain("fail")
        recorded = [(_domain(_tags(seal)), results[1].partition(b";")[2]) for results, _, seal in sets[::-1]]
        return Chain(
            "pass", tuple((name, results_in(text.decode(errors="replace"))) for name, text in recorded)
        )

    def _chain_is_valid(self, sets: Sequence[Sequence[Field]]) -> bool:
        if len(sets) > _MOST_ARC_SETS:
            raise _Undecided
        seals = [_tags(seal) for _, _, seal in sets]
        for place, tags in enumerate(seals):
            dkim.validate_signature_fields(tags, [b"i", b"a", b"b", b"cv", b"d", b"s"], arc=True)
            if b"h" in tags or tags[b"cv"] != (b"pass" if place else b"none"):
                return False
        signature = sets[-1][1]
        tags = _tags(signature)
        dkim.validate_signature_fields(tags, [b"i", b"a", b"b", b"bh", b"d", b"h", b"s"], arc=True)
        tags.setdefault(b"c", b"relaxed/relaxed")
        names = _listed(tags[b"h"])
        if b"arc-seal" in names or self._body_matches(tags) != (True, True):
            return False
        if not self._is_valid(signature, tags, names, self._fields):
            return False
        for place, tags in enumerate(seals):
            *sealed, seal = (field for arc_set in sets[: place + 1] for field in arc_set)
            # Fields of one name are taken from the bottom up.
            names = [name.lower() for name, _ in sealed]
            if not self._is_valid(seal, {**tags, b"c": b"relaxed/relaxed"}, names, sealed[::-1]):
                return False
        return True

    def _is_valid(self, signature: Field, tags: Tags, names: list[bytes], fields: Sequence[Field]) -> bool:
        record = self._keys.get(_key_name(tags))
        if record is None:
            raise _Undecided
        key = _read_key(record)
        method, _, digest = tags[b"a"].partition(b"-")
        if method != key.kind or digest not in _listed(key.tags.get(b"h", digest)):
            return False
        identity = tags.get(b"i", b"").rpartition(b"@")
        if (
            b"s" in _listed(key.tags.get(b"t", b""))
            and identity[1]
            and identity[2].lower() != tags[b"d"].lower()
        ):
            return False
        relaxed = CanonicalizationPolicy.from_c_value(tags.get(b"c")).header_algorithm is Relaxed
        # With one more From than is named, so that a second one breaks the signature.
        names = [*names, b"from"] if b"from" in names else names
        hashed = hashlib.new(digest.decode(), signed_headers(fields, names, signature, relaxed))
        return key.verifies(hashed, base64.b64decode(tags[b"b"]))

    def _body_matches(self, tags: Tags) -> tuple[bool, bool]:
        """Tell whether the body has the signed hash, and whether that covers all of it."""
        relaxed = tags.get(b"c", b"").endswith(b"/relaxed")
        how = relaxed, tags[b"a"].partition(b"-")[2].decode(), int(tags[b"l"]) if b"l" in tags else None
        if how not in self._hashes:
            self._hashes[how] = self._hash_body(*how)
        digest, whole = self._hashes[how]
        return digest == base64.b64decode(tags[b"bh"]), whole

    def _hash_body(self, relaxed: bool, algorithm: str, length: int | None) -> tuple[bytes, bool]:
        self._budget -= len(self._raw) - self._body_start
        if self._budget < 0:
            raise _Undecided
        digest, size = hashlib.new(algorithm), 0
        for piece in canonical_body(self._raw, self._body_start, relaxed, self._is_stored):
            digest.update(piece if length is None else piece[: max(length - size, 0)])
            size += len(piece)
        return digest.digest(), length is None or size <= length


def signed_headers(fields: Sequence[Field], names: list[bytes], signature: Field, relaxed: bool) -> bytes:
    """Return the headers as they are hashed (RFC 6376, 3.4 and 3.7), each name's from the bottom up."""
    by_name: dict[bytes, list[Field]] = {name: [] for name in names}
    for field in fields:
        if (name := field[0].lower()) in by_name:
            by_name[name].append(field)
    signed = [by_name[name].pop() for name in names if by_name[name]]
    signed.append((signature[0], _SIGNATURE_VALUE.sub(rb"\1", signature[1])))
    if not relaxed:
        return b"".join(map(b":".join, signed)).rstrip()
    lines = [
        name.lower() + b":" + value.replace(b"\r\n", b"").replace(b"\n", b"").strip()
        for name, value in signed
    ]
    return with_single_blanks(b"\r\n".join(lines))


def canonical_body(raw: Raw, start: int, relaxed: bool, is_stored: bool = False) -> Iterator[bytes]:
    """Yield the body as it is hashed (RFC 6376, 3.4.3 and 3.4.4)."""
    held, line_ends, empty = b"", 0, True
    for position in range(start, len(raw), _PIECE_BYTES):
        piece = raw[position : position + _PIECE_BYTES]
        piece = held + (piece.replace(b"\n", b"\r\n") if is_stored else piece)
        if relaxed:
            piece = with_single_blanks(piece)
        # What follows decides what becomes of a last space or CR, and of empty lines at the end.
        text = piece.removesuffix(b"\r").removesuffix(b" " if relaxed else b"")
        held = piece[len(text) :]
        tail = text[len(text.rstrip(b"\r\n")) :]
        ends = (len(tail) - len(tail.replace(b"\r\n", b"..").rstrip(b"."))) // 2
        if text := text[: len(text) - 2 * ends]:
            yield from _line_ends(line_ends)
            yield text
            line_ends, empty = 0, False
        line_ends += ends
    if held.endswith(b"\r"):
        yield from _line_ends(line_ends)
        yield held
        empty = False
    if not (relaxed and empty):
        yield b"\r\n"


def _line_ends(count: int) -> Iterator[bytes]:
    for done in range(0, count, _PIECE_BYTES):
        yield b"\r\n" * min(count - done, _PIECE_BYTES)


def _tags(field: Field) -> Tags:
    if len(field[1]) > _LONGEST_SIGNATURE:
        raise _Undecided
    tags: Tags = parse_tag_value(_LONG_GAP.sub(b" ", field[1]))
    return tags


def _listed(value: bytes) -> list[bytes]:
    return [item.strip() for item in value.lower().split(b":")]


def _domain(tags: Tags) -> str:
    return ascii_host(tags[b"d"].decode())


def _key_name(tags: Tags) -> str:
    if not tags[b"s"] or not tags[b"d"]:
        raise ValueError("names no key")
    return f"{tags[b's'].decode().lower()}._domainkey.{_domain(tags)}"


@lru_cache(maxsize=256)
def _read_key(record: bytes) -> _Key:
    key, bits, kind, for_tls_reports = dkim.evaluate_pk(b"", record)
    if not key or for_tls_reports:
        raise ValueError("not a key for mail")
    if kind == b"rsa":
        if bits < _KEY_BITS.start:
            raise ValueError("the key is too weak")
        if bits not in _KEY_BITS or key["publicExponent"] > _LARGEST_EXPONENT:
            raise _Undecided
        key = RSAPublicNumbers(key["publicExponent"], key["modulus"]).public_key()
    return _Key(key, bits, kind, parse_tag_value(record))


def _arc_sets(fields: Sequence[Field]) -> list[list[Field]]:
    """Return each set's results, signature and seal, oldest first. Raise if one is missing or doubled."""
    by_place: dict[tuple[int, bytes], list[Field]] = defaultdict(list)
    for field in fields:
        name = field[0].lower()
        tags = parse_tag_value(field[1].partition(b";")[0]) if name == _ARC_FIELDS[0] else _tags(field)
        by_place[int(tags[b"i"]), name].append(field)
    sets = [[by_place[place + 1, name] for name in _ARC_FIELDS] for place in range((len(fields) + 2) // 3)]
    if any(len(found) != 1 for arc_set in sets for found in arc_set):
        raise ValueError("the sets are not whole")
    return [[found[0] for found in arc_set] for arc_set in sets]

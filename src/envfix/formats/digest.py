"""A file's SHA-256, in an index's spelling and in RECORD's."""

import base64
import hashlib

from envfix.model.paths import PathLike


def sha256_of(path: PathLike) -> str:
    hasher = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def record_digest_of(path: PathLike) -> str:
    return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(sha256_of(path))).rstrip(b"=").decode()

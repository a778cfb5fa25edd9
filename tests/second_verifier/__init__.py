"""The parts of verify_bundle.py, written from docs/bundle.md."""

import hashlib
import sys
from typing import Any

Json = Any


def require(holds: object, check: str, fault: str) -> None:
    if not holds:
        sys.exit(f"{check}: {fault}")


def digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def entry_name(blob: Json) -> str:
    return "blobs/" + str(blob["digest"]).replace(":", "/")


def at(value: Json, *keys: str) -> Json:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value

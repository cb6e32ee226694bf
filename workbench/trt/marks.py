"""The metadata that ties a TensorRT layer, and the engine steps made of it, to a node."""

from __future__ import annotations

import re


def mark_of(origin: int) -> str:
    """A number, not the node's name: TensorRT escapes nothing when it writes metadata to its log."""
    return f"[node#{origin}]"


def origins_in(text: str) -> list[int]:
    return [int(number) for number in dict.fromkeys(re.findall(r"\[node#(\d+)\]", text))]

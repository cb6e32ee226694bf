"""The state that a decoder or a streaming model takes from one step to the next."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

import numpy as np

from .arrays import dtype_named


def fed_back(feedback: Mapping[str, str], inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the inputs with the state that a step gave.

    An empty output leaves the state as it is, which is how a merged decoder keeps what the encoder gave.
    """
    return {**inputs, **{name: outputs[y] for name, y in feedback.items() if outputs[y].size}}


def first_state(entries: Sequence[Any], sizes: Mapping[str, int]) -> dict[str, Any]:
    """Return an empty cache, or zeros, for those of the manifest's inputs. `sizes` has the other inputs' by name."""
    state = {}
    for entry in entries:
        shape = [size and sizes.get(name, size) for name, size in zip(entry["shape"], entry["first"])]
        state[entry["name"]] = np.zeros(shape, dtype_named(entry["type"]))
    return state

"""Reading text from the scores of a model that was trained with CTC, and counting the edits between two texts."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from .arrays import Array, Unmeasurable


def best_paths(scores: Array, samples: int) -> Array:
    """Return the likeliest character at each step, as [texts, steps]."""
    best = scores.argmax(-1)
    if best.ndim == 1:
        return best[None]
    if len(best) == samples:
        return best
    return best.T if best.shape[1] == samples or best.shape[1] < len(best) else best


def collapsed(path: Array, blank: int) -> Array:
    """Return the text of a path, in which a repeat counts once and a blank not at all."""
    return path[(np.diff(path, prepend=-1) != 0) & (path != blank)]


def labelled_texts(labels: Array | None, count: int, characters: int) -> list[Array] | None:
    """Return each label without its padding. A folder's class is no text."""
    if labels is None or (labels.ndim < 2 and labels.dtype.kind in "iu"):
        return None
    if labels.dtype.kind not in "iu" or labels.ndim != 2 or len(labels) != count:
        cause = f"cer needs a row of character numbers for each text, not {labels.dtype.name} {list(labels.shape)}."
        raise Unmeasurable(cause, "Number the characters as the model does, and pad the rows with -1 or the blank.")
    if labels.max(initial=0) >= characters:
        raise Unmeasurable(f"A label is {labels.max()}, but the model scores only {characters} characters, from 0.")
    return [row[row >= 0] for row in labels]


def blank_of(paths: Array, characters: int, texts: Sequence[Array] | None) -> int:
    """Return the blank: the first class or the last, unless another fills most of the steps and those fill none."""
    steps = np.bincount(paths.ravel(), minlength=characters)
    candidates = sorted((0, characters - 1), key=lambda each: -steps[each])
    if not steps[candidates[0]] and 2 * steps.max() > paths.size:
        candidates.insert(0, int(steps.argmax()))
    if texts is None:
        return candidates[0]

    def edits(blank: int) -> int:
        return sum(edit_distance(collapsed(path, blank), text[text != blank]) for path, text in zip(paths, texts))

    return min(candidates, key=edits)


def edit_distance(ours: Array, wanted: Array) -> int:
    """Return the fewest insertions, deletions and substitutions that turn one text into the other."""
    places = np.arange(len(wanted) + 1)
    row = places
    for done, character in enumerate(ours, 1):
        row = np.concatenate([[done], np.minimum(row[1:] + 1, row[:-1] + (wanted != character))])
        row = np.minimum.accumulate(row - places) + places  # An insertion costs one more than its left neighbour.
    return int(row[-1])

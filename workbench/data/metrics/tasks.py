"""The metrics that have a name. Where the data has no labels, the FP32 model's answers serve."""

from __future__ import annotations

import math
from typing import Any, Mapping, Sequence

import numpy as np

from .arrays import Array, Outputs, Samples, Unmeasurable, is_numeric, log_softmax, wide
from .ctc import best_paths, blank_of, collapsed, edit_distance, labelled_texts
from .detections import Detections
from .forms import Form
from .measures import Measure, TaskMetric

UNLABELLED_PIXEL = 255
_TOKENS_AT_ONCE = 64


class OfOneOutput(TaskMetric):
    ranks: Sequence[int] = range(1, 9)
    kinds = "f"
    needs = "an output of floats"

    def judged_outputs(self, outputs: Outputs) -> Outputs:
        """Return the output named `logits`, or else the first that suits."""
        suited = [n for n, x in outputs.items() if is_numeric(x) and x.ndim in self.ranks]
        suited = [n for n in suited if outputs[n].dtype.kind.replace("V", "f") in self.kinds]  # bfloat16's kind is V.
        if not suited:
            raise Unmeasurable(f"The {self.title} needs {self.needs}, and the model has none.")
        name = "logits" if "logits" in suited else suited[0]
        return {name: outputs[name]}

    def output(self, outputs: Outputs) -> Array:
        return next(iter(self.judged_outputs(outputs).values()))


class Top1(OfOneOutput):
    counts_hits = True
    kinds = "fiu"
    needs = "an output of scores for classes"

    _k = 1
    name = "top1"
    title = "loss of top-1 accuracy"

    def answers(self, reference: Outputs, batch: Samples) -> Array:
        scores = self.output(reference)
        labels = batch.labels
        classes = scores.shape[-1]
        if classes <= self._k:
            raise Unmeasurable(
                f"top{self._k} needs more than {self._k} classes, but the scores are {list(scores.shape)}."
            )
        if labels is None:
            return scores.argmax(-1)
        if labels.dtype.kind not in "iuf" or labels.size != math.prod(scores.shape[:-1]):
            raise Unmeasurable(f"top{self._k} needs one class number for each row of the {list(scores.shape)} scores.")
        if labels.max(initial=0) >= classes:
            raise Unmeasurable(f"A label is {labels.max()}, but the model scores only {classes} classes, from 0.")
        return labels.reshape(scores.shape[:-1]).astype(np.int64)

    def marks(self, outputs: Outputs, answers: Array, batch: Samples) -> Sequence[Array]:
        scores = self.output(outputs)
        right = answers[..., None]
        own = np.take_along_axis(scores, np.maximum(right, 0), -1)
        ahead = (scores > own) | ((scores == own) & (np.arange(scores.shape[-1]) < right))
        return _by_sample(ahead.sum(-1) < self._k, (answers >= 0) & _real(batch, answers.shape), batch)


class Top5(Top1):
    _k = 5
    name = "top5"
    title = "loss of top-5 accuracy"


class Cosine(OfOneOutput):
    """The cosine similarity of each vector along the last axis to the reference's."""

    name = "cosine"
    title = "loss of cosine similarity"
    most_searched = Measure.most_searched
    most_judged = Measure.most_judged

    def answers(self, reference: Outputs, batch: Samples) -> Array:
        return self.output(reference)

    def marks(self, outputs: Outputs, answers: Array, batch: Samples) -> Sequence[Array]:
        [(name, output)] = self.judged_outputs(outputs).items()
        ours, full = self.form_of(name, output).without_fills(output, answers)
        ours = ours.astype(float)
        full = full.astype(float)
        norms = np.linalg.norm(ours, axis=-1) * np.linalg.norm(full, axis=-1)
        cosines = np.where(norms, (ours * full).sum(-1) / np.where(norms, norms, 1), (ours == full).all(-1))
        return _by_sample(cosines, _real(batch, cosines.shape), batch)


class OfTokens(OfOneOutput):
    ranks: Sequence[int] = (2, 3)
    needs = "logits as [batch, tokens, vocabulary]"
    distance_title = "the root of the next token's KL divergence"
    most_searched = 12
    most_judged = 32

    def distance(self, outputs: Outputs, reference: Outputs, batch: Samples) -> float:
        """Return the root of the Kullback-Leibler divergence, as the logits of unlikely tokens hardly matter."""
        ours = self.output(outputs)
        full = self.output(reference)
        real = _real(batch, full.shape[:-1])
        ours = log_softmax(ours[real].astype(np.float32))
        full = log_softmax(full[real].astype(np.float32))
        with np.errstate(invalid="ignore"):
            divergence = float(np.where(full > -np.inf, np.exp(full) * (full - ours), 0).sum(-1, float).mean())
        return math.sqrt(max(divergence, 0)) if math.isfinite(divergence) else math.inf


class NextToken(OfTokens):
    name = "next-token"
    title = "loss of next-token agreement"
    counts_hits = True

    def answers(self, reference: Outputs, batch: Samples) -> Array:
        return self.output(reference).argmax(-1)

    def marks(self, outputs: Outputs, answers: Array, batch: Samples) -> Sequence[Array]:
        return _by_sample(self.output(outputs).argmax(-1) == answers, _real(batch, answers.shape), batch)


class Perplexity(OfTokens):
    """The perplexity on the input's own tokens. A token's mark is the log-probability that it was given."""

    name = "perplexity"
    title = "relative rise of perplexity"
    ranks = (3,)

    def answers(self, reference: Outputs, batch: Samples) -> Array:
        shape = self.output(reference).shape
        tokens = next((ids for ids in batch.token_ids if ids.shape == shape[:2]), None)
        if tokens is None:
            raise Unmeasurable(
                f"Perplexity needs logits for each token, but no input of token ids fits {list(shape)}.",
                "For a model that gives only the last token's logits, use next-token.",
            )
        return tokens[:, 1:]

    def marks(self, outputs: Outputs, answers: Array, batch: Samples) -> Sequence[Array]:
        logits = self.output(outputs)
        real = _real(batch, logits.shape[:2])
        found = []
        for scores, following, counted in zip(logits, answers, real[:, 1:] & real[:, :-1]):
            places = np.flatnonzero(counted)
            parts = np.array_split(places, len(places) // _TOKENS_AT_ONCE + 1)
            found.append(np.concatenate([log_softmax(scores[at])[range(len(at)), following[at]] for at in parts]))
        return found

    def loss(self, totals: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.expm1(super().loss(totals))

    def levels(self, totals: Array) -> tuple[float, float] | None:
        with np.errstate(over="ignore"):
            full, ours = np.exp(np.negative(super().levels(totals) or ()))
        return full, ours


class MaskIoU(OfOneOutput):
    """Each sample's mean IoU over the classes that it has or is given, or with a single mask, the foreground's IoU."""

    name = "mask-iou"
    title = "loss of mask IoU"
    ranks = (3, 4, 5)
    kinds = "fiub"
    needs = "masks as [batch, classes, height, width] or [batch, height, width]"
    most_searched = 32
    most_judged = 128

    def answers(self, reference: Outputs, batch: Samples) -> Any:
        scores = self.output(reference)
        labels = batch.labels if batch.labels is not None and batch.labels.ndim > 1 else None  # Not a folder's class.
        threshold = 0.5 if scores.min() >= 0 and scores.max() <= 1 else 0.0
        classes, is_single = _classes(scores, threshold)
        if labels is not None and labels.size != classes.size:
            raise Unmeasurable(f"The labels are {list(labels.shape)}, but the masks {list(classes.shape)}.")
        wanted = classes if labels is None else labels.reshape(classes.shape)
        if is_single:
            return wanted > 0, threshold
        ignored = (wanted == UNLABELLED_PIXEL) & (labels is not None)
        return np.where(ignored, np.int16(-1), wanted.astype(np.int16)), threshold

    def marks(self, outputs: Outputs, answers: Any, batch: Samples) -> Sequence[Array]:
        wanted, threshold = answers
        found, is_single = _classes(self.output(outputs), threshold)
        return [np.array([_mean_iou(a[b >= 0], b[b >= 0], is_single)]) for a, b in zip(found, wanted)]


def _classes(scores: Array, threshold: float) -> tuple[Array, bool]:
    """Return each pixel's class, and whether there is only a foreground."""
    if scores.dtype.kind != "f":
        return scores, scores.dtype.kind == "b"
    if scores.ndim == 3:
        return scores > threshold, True
    first = scores.shape[1]
    second = scores.shape[2]
    last = scores.shape[-1]
    axis = -1 if first == second != last or 4 * last <= min(first, second) else 1
    return (scores.squeeze(axis) > threshold, True) if scores.shape[axis] == 1 else (scores.argmax(axis), False)


def _mean_iou(found: Array, wanted: Array, is_single: bool) -> float:
    classes = [each for each in np.union1d(found, wanted) if each or not is_single]
    ious = [((found == each) & (wanted == each)).sum() / ((found == each) | (wanted == each)).sum() for each in classes]
    return float(np.mean(ious)) if ious else 1.0


class CharacterErrors(OfOneOutput):
    """The edits from what a CTC model reads to the right text, for each character of that text."""

    name = "cer"
    title = "rise of the character error rate"
    ranks = (2, 3)
    needs = "scores as [batch, steps, characters] or [steps, batch, characters]"
    counts_hits = True
    most_searched = 128

    def expect(self, reference: Outputs, batch: Samples) -> Any:
        """Return the right texts, FP32's edits of each, and the blank."""
        scores = wide(self.output(reference))
        paths = best_paths(scores, batch.size)
        texts = labelled_texts(batch.labels, len(paths), scores.shape[-1])
        blank = blank_of(paths, scores.shape[-1], texts)
        read = [collapsed(path, blank) for path in paths]
        wanted = read if texts is None else [text[text != blank] for text in texts]
        return wanted, np.array(list(map(edit_distance, read, wanted))), blank

    def tally(self, outputs: Outputs, expected: Any, batch: Samples) -> Array:
        wanted, baseline, blank = expected
        paths = best_paths(wide(self.output(outputs)), batch.size)
        rise = np.array([edit_distance(collapsed(path, blank), text) for path, text in zip(paths, wanted)]) - baseline
        lengths = np.array([len(text) for text in wanted])
        rows = np.stack([rise.clip(0), (-rise).clip(0), lengths, lengths - baseline], 1).astype(float)
        return rows if len(rows) == batch.size else rows.sum(0, keepdims=True)

    def levels(self, totals: Array) -> tuple[float, float] | None:
        more, fewer, count, right = totals
        return (count - right) / max(count, 1), (count - right + more - fewer) / max(count, 1)


def _real(batch: Samples, shape: tuple[int, ...]) -> Array:
    """Return which units of a [batch, tokens] result are not padding. A decoder's mask starts with the past."""
    mask = batch.real_tokens
    if mask is None or len(shape) != 2 or mask.ndim != 2 or len(mask) != shape[0] or mask.shape[1] < shape[1]:
        return np.ones(shape, bool)
    return mask[:, mask.shape[1] - shape[1] :]


def _by_sample(marks: Array, counted: Array, batch: Samples) -> Sequence[Array]:
    marks = np.asarray(marks)
    counted = np.asarray(counted)
    rows = batch.size if marks.shape[:1] == (batch.size,) else 1
    return [row[kept] for row, kept in zip(marks.reshape(rows, -1), counted.reshape(rows, -1))]


METRICS = {
    each.name: each for each in (Top1, Top5, Cosine, Perplexity, NextToken, MaskIoU, Detections, CharacterErrors)
}


def measure_named(name: str, forms: Mapping[str, Form]) -> Measure:
    return Measure(forms) if name == Measure.name else METRICS[name](forms)

"""The inputs of each step of a model with state: a decoder's tokens, mask, positions and cache, or a stream's state."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.data.feedback import Feedback
from workbench.data.roles import Role, assigned_roles, has_word, mask_among, role_of, tokens_among
from workbench.network.dtypes import Array
from workbench.runner.state import fed_back
from workbench.support.errors import BadInput
from workbench.support.wording import listed, shape_text

Tensors = dict[str, Array]

# A model may have several inputs of one role, such as a mask of its encoder or the positions of an image's patches.
# These names are those of the decoder's own, which change from step to step.
_OWN_MASK = "^(decoder_)?(attention|attn|input)?_?mask$"
_OWN_POSITIONS = "^(decoder_|cache_|input_|start_)?pos(ition)?(_?id)?s?$"


def growing_axes(graph: ir.Graph, feedback: Feedback) -> dict[str, list[int]]:
    """Return each cache's axes that are empty at the first step. Others are fixed, or as long as in another input."""
    shapes = {x.name or "": x.shape for x in graph.inputs if x.shape is not None}
    batches = {shape[0] for name, shape in shapes.items() if name not in feedback and len(shape)}
    growing = {}
    for name in feedback:
        if name in shapes:
            named = [
                axis
                for axis, size in enumerate(shapes[name])
                if not isinstance(size, int) and size.value and size not in batches and _is_a_length(size.value)
            ]
            growing[name] = named or _unnamed_length(name, shapes[name])
    return growing


def _is_a_length(dimension: str) -> bool:
    """Return whether a dimension counts steps, and is no width, as onnxruntime-genai's kv_cache_dim is."""
    name = dimension.lower()
    if re.search("head|hidden|channel|width|(cache|kv|state)_?dim", name):
        return False
    return re.search("past|seq|len|cache|time|^[ptls]$", name) is not None


def _unnamed_length(name: str, shape: ir.Shape) -> list[int]:
    """Return the last axis but one of a cache of keys or values, if it is dynamic."""
    is_cache = len(shape) >= 3 and any(word in name.lower() for word in ("past", "cache", "key", "value"))
    return [len(shape) - 2] if is_cache and not isinstance(shape[-2], int) else []


def empty_state(graph: ir.Graph, feedback: Feedback, inputs: Mapping[str, Array]) -> Tensors:
    """Return the state as it is before the first step."""
    return {
        name: np.zeros([0 if axis in axes else n for axis, n in enumerate(inputs[name].shape)], inputs[name].dtype)
        for name, axes in growing_axes(graph, feedback).items()
    }


@dataclass(frozen=True)
class StepFlag:
    """An input on which an If chooses between the first step and the later ones, as in Optimum's merged decoders."""

    name: str
    later: bool
    """The input's value after the first step."""

    @classmethod
    def of(cls, graph: ir.Graph) -> StepFlag | None:
        for x in graph.inputs:
            is_flag = x.dtype == ir.DataType.BOOL and x.shape in ((), (1,))
            if is_flag and any(node.op_type == "If" and node.graph is graph for node in x.consumers()):
                for words, later in ((r"first|prefill|prompt|no_?(past|cache)", False), ("cache|past|decod", True)):
                    if re.search(words, (x.name or "").lower()):
                        return cls(x.name or "", later)
        return None

    def is_later(self, inputs: Mapping[str, Array]) -> bool:
        return bool(np.all(inputs[self.name])) == self.later

    def set(self, inputs: Mapping[str, Array], *, is_later: bool) -> Tensors:
        return {self.name: np.full_like(inputs[self.name], is_later == self.later)}


@dataclass(frozen=True)
class Decoder:
    """A model that gives the scores of the next token. Its ports are known by their usual names."""

    graph: ir.Graph
    feedback: Feedback
    tokens: str
    logits: str
    mask: str | None
    positions: tuple[str, ...]
    flag: StepFlag | None

    @classmethod
    def of(cls, graph: ir.Graph, feedback: Feedback) -> Decoder | None:
        given = [x for x in graph.inputs if isinstance(x.type, ir.TensorType) and x.name not in feedback]
        assigned = assigned_roles(graph)
        tokens = _tokens_input(given, assigned)
        logits = _logits_output(graph, feedback)
        if tokens is None or logits is None:
            return None
        mask = _mask_input(given, assigned, tokens)
        positions = _positions_inputs(given, assigned)
        return cls(graph, feedback, tokens, logits, mask, positions, StepFlag.of(graph))

    def first_step(self, loaded: Mapping[str, Array], tokens: Any, mask: Any = None) -> Tensors:
        """Return the inputs for a prompt, with an empty cache. A loaded mask holds for the loaded tokens only."""
        ids = self._ids(tokens, loaded[self.tokens].dtype)
        if mask is None and self.mask and np.array_equal(ids, loaded[self.tokens]) and not self.past_length(loaded):
            mask = loaded[self.mask][:, : ids.shape[1]]
        seen = np.ones(ids.shape, bool) if mask is None else np.atleast_2d(mask) != 0
        if seen.shape != ids.shape or not seen[:, -1].all() or not (self.mask or seen.all()):
            cause = "The model takes no mask, so the tokens can't be padded."
            if self.mask:
                cause = f"The mask must be {shape_text(ids.shape)}, as the tokens are, and one at the last of them."
            raise BadInput(cause, hint="Pad shorter prompts on the left.")
        inputs = {name: self._for_batch(name, x, len(ids)) for name, x in loaded.items()}
        inputs |= empty_state(self.graph, self.feedback, inputs)
        if self.flag:
            inputs |= self.flag.set(inputs, is_later=False)
        return self._placed(inputs, ids, seen)

    def next_step(self, inputs: Tensors, outputs: Mapping[str, Array], chosen: Array, seen: Array) -> Tensors:
        """Return the inputs of the next step. `seen` is true at each real token so far, the `chosen` ones included."""
        ids = chosen.astype(inputs[self.tokens].dtype)[:, None]
        following = fed_back(self.feedback, inputs, outputs)
        if self.flag:
            following |= self.flag.set(inputs, is_later=True)
        if not self.feedback:  # With no cache, all tokens are fed again.
            ids = np.hstack([inputs[self.tokens], ids])
        return self._placed(following, ids, seen)

    def seen(self, inputs: Mapping[str, Array]) -> Array:
        """Return which of a step's tokens, and of those before them, are real."""
        length = self.past_length(inputs) + inputs[self.tokens].shape[1]
        return inputs[self.mask][:, :length] != 0 if self.mask else np.ones((len(inputs[self.tokens]), length), bool)

    def past_length(self, inputs: Mapping[str, Array]) -> int:
        own = ((name, axes) for name, axes in growing_axes(self.graph, self.feedback).items() if "encoder" not in name)
        return next((inputs[name].shape[axes[-1]] for name, axes in own if axes), 0)

    def phase_of(self, largest: Mapping[str, Sequence[int]]) -> str | None:
        """Return "prefill" or "decode" if the profile with these largest shapes takes only such steps."""
        caches = growing_axes(self.graph, self.feedback)
        lengths = [largest[name][axis] for name, axes in caches.items() if name in largest for axis in axes]
        if not any(lengths):
            return "prefill"
        return "decode" if largest.get(self.tokens, self._shape(self.tokens))[-1] == 1 else None

    def last_scores(self, outputs: Mapping[str, Array]) -> Array:
        scores = outputs[self.logits]
        if scores.ndim not in (2, 3):
            raise BadInput(f"'{self.logits}' is {shape_text(scores.shape)}, and not the scores of each token.")
        return (scores[:, -1] if scores.ndim == 3 else scores).astype(np.float32, copy=False)

    def choose(self, outputs: Mapping[str, Array]) -> Array:
        """Return the likeliest token after the last."""
        return self.last_scores(outputs).argmax(-1)

    def _placed(self, inputs: Tensors, ids: Array, seen: Array) -> Tensors:
        self._require_fits(self.tokens, ids.shape[1])
        inputs = inputs | {self.tokens: ids}
        if self.mask:
            room = self._require_fits(self.mask, seen.shape[1], may_be_padded=True)
            inputs[self.mask] = np.pad(seen, [(0, 0), (0, room - seen.shape[1])]).astype(inputs[self.mask].dtype)
        for name in self.positions:
            places = np.maximum(seen.cumsum(1) - 1, 0) if inputs[name].ndim > 1 else np.arange(seen.shape[1])
            places = places[..., -ids.shape[1] :]
            if tuple(self._shape(name))[-1:] == (1,):  # It takes only the position at which the step starts.
                places = places[..., :1]
            shape = (*inputs[name].shape[:-2], *places.shape)
            inputs[name] = np.broadcast_to(places, shape).astype(inputs[name].dtype, order="C")
        return inputs

    def _require_fits(self, name: str, length: int, *, may_be_padded: bool = False) -> int:
        fixed = self._shape(name)[-1]
        if isinstance(fixed, int) and (length > fixed or (length < fixed and not may_be_padded)):
            raise BadInput(f"This step has {length} tokens, but '{name}' was exported for {fixed}.")
        return fixed if isinstance(fixed, int) else length

    def _ids(self, tokens: Any, dtype: np.dtype[Any]) -> Array:
        try:
            ids = np.atleast_2d(np.asarray(tokens))
        except ValueError:
            raise BadInput("The prompts differ in length.", hint="Pad them on the left, and give a mask.") from None
        if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "iu" or ids.min() < 0:
            raise BadInput(f"The tokens must be ids as [batch, length], not {ids.dtype.name} {shape_text(ids.shape)}.")
        return ids.astype(dtype)

    def _for_batch(self, name: str, x: Array, batch: int) -> Array:
        """Return an input repeated for each prompt, if it has a batch axis."""
        own = self._shape(self.tokens)[0]
        if isinstance(own, int) and own != batch:
            raise BadInput(f"There are {batch} prompts, but the model was exported for a batch of {own}.")
        sizes = enumerate(self._shape(name))
        axis = next(
            (n for n, size in sizes if not isinstance(size, int) and size.value == getattr(own, "value", 0)), None
        )
        if axis is None or x.shape[axis] == batch or name in (self.tokens, self.mask, *self.positions):
            return x
        if x.shape[axis] != 1 and name not in self.feedback:
            raise BadInput(f"There are {batch} prompts, but the loaded '{name}' has {x.shape[axis]} samples.")
        return x.take([0] * batch, axis)

    def _shape(self, name: str) -> ir.Shape:
        return next(x.shape or ir.Shape([]) for x in self.graph.inputs if x.name == name)


def _tokens_input(given: Sequence[ir.Value], assigned: Mapping[str, Role]) -> str | None:
    """Return the input whose role is "tokens", or else the only one of integers as [batch, length]."""
    matrices = [x for x in given if x.dtype and x.dtype.is_integer() and len(x.shape or ()) == 2]
    named = [x.name or "" for x in matrices if role_of(x) == "tokens"]
    if named:
        return tokens_among([name for name in named if name in assigned] or named)
    unassigned = [x for x in matrices if x.name not in assigned]
    return unassigned[0].name if len(unassigned) == 1 else None


def _logits_output(graph: ir.Graph, feedback: Feedback) -> str | None:
    results = [y.name or "" for y in graph.outputs if y.name not in feedback.values()]
    if len(results) == 1:
        return results[0]
    return next((name for name in results if "logit" in name.lower()), None)


def _mask_input(given: Sequence[ir.Value], assigned: Mapping[str, Role], tokens: str) -> str | None:
    """Return the mask of `tokens`. Beside decoder_input_ids, a plain attention_mask is the encoder's."""
    masks = [x.name or "" for x in given if role_of(x) == "mask"]
    own = [name for name in masks if name in assigned]
    if not own:
        own = [name for name in masks if has_word(name, _OWN_MASK)]
        # One with a row for each token must grow with the cache too.
        own += [x.name for x in given if x.name == "attention_mask" and role_of(x) == "flags"]
        if has_word(tokens, "decoder"):
            own = [name for name in own if has_word(name, "decoder")]
    return mask_among(dict.fromkeys(own, "mask"))


def _positions_inputs(given: Sequence[ir.Value], assigned: Mapping[str, Role]) -> tuple[str, ...]:
    names = [x.name or "" for x in given if role_of(x) == "positions" and x.shape != ()]
    return tuple(name for name in names if name in assigned or has_word(name, _OWN_POSITIONS))


def require_decoder(graph: ir.Graph, feedback: Feedback) -> Decoder:
    if (decoder := Decoder.of(graph, feedback)) is None:
        raise BadInput(
            f"The model is not a decoder: its inputs are {listed(x.name or '' for x in graph.inputs)}.",
            hint="It needs token ids as [batch, length], such as input_ids, and their logits as an output.",
        )
    return decoder


def decoder_profiles(decoder: Decoder, loaded: Mapping[str, Array], batch: int, length: int) -> list[dict[str, Any]]:
    """Return a profile for prefill, with a prompt and an empty cache, and one for decoding a token at a time.

    `length` counts the prompt and what follows it.
    """
    for what, number, least in (("batch", batch, 1), ("length", length, 2)):
        if not isinstance(number, int | np.integer) or number < least:
            raise BadInput(f"The {what} must be a whole number of at least {least}, not {number!r}.")
    caches = growing_axes(decoder.graph, decoder.feedback)
    own = decoder._shape(decoder.tokens)[0]
    if not any(caches.values()):
        raise BadInput("The model has no cache that grows, so one profile serves all its steps.")
    memories = (x.shape[1] for name, x in loaded.items() if "encoder" in name and name not in caches and x.ndim > 1)
    memory = next(memories, 0)

    def shapes(samples: int, new: int, past: int) -> dict[str, tuple[int, ...]]:
        found = {}
        for name, x in loaded.items():
            cached = past
            if past and "encoder" in name:
                cached = memory
            lengths = dict.fromkeys(caches.get(name, ()), cached)
            if name == decoder.mask:
                lengths[x.ndim - 1] = past + new
            elif name in (decoder.tokens, *decoder.positions):
                lengths[x.ndim - 1] = new
            declared = decoder._shape(name)
            if declared.is_dynamic():
                sizes = [samples if size == own else usual for size, usual in zip(declared, x.shape, strict=True)]
                found[name] = tuple(
                    size if isinstance(size, int) else lengths.get(axis, sizes[axis])
                    for axis, size in enumerate(declared)
                )
        return found

    usual = max(length // 2, 1)
    prefill = shapes(1, 1, 0), shapes(batch, usual, 0), shapes(batch, length, 0)
    decode = shapes(1, 1, 1), shapes(batch, 1, usual), shapes(batch, 1, length - 1)
    return [dict(zip(("min_shapes", "opt_shapes", "max_shapes"), ends, strict=True)) for ends in (prefill, decode)]

"""Operators that make a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench import ops
from workbench.importers.parameters import require_parsed_type
from workbench.importers.registry import importer
from workbench.model.schemas import numpy_dtype, onnx_dtype
from workbench.network.dtypes import FLOAT32, INDICES, MOVABLE, Array
from workbench.network.phrases import extent_text, joined
from workbench.network.types import show
from workbench.ops import Tensor
from workbench.ops.builder import lowers_as
from workbench.ops.layout import Sizes
from workbench.ops.making import diagonals, scalar
from workbench.ops.tensor import serves
from workbench.support.errors import InvalidModel, Unsupported


@importer("Constant")
def constant(**forms: Any) -> Tensor:
    if len(forms) != 1:
        raise InvalidModel(f"A Constant needs exactly one value attribute, but has {len(forms)}.")
    ((form, value),) = forms.items()
    if form == "sparse_value":
        raise Unsupported("The value is a sparse tensor, but TensorRT has only dense ones.", hint="Store it densely.")
    dtype = {"float": np.float32, "int": np.int64, "string": object}.get(form.removeprefix("value_").removesuffix("s"))
    return Tensor(ops.constant(value, dtype).value, is_initializer=True)


@importer("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    filling = scalar(np.zeros((), np.float32) if value is None else value)
    y = ops.full(shape, filling)
    return serves(
        y,
        lambda: (
            f"The shape {show(y.shape)} is {'large' if shape.is_constant else 'known only at run time'}, so only "
            f"{filling.phrase} is stored. A Slice with a step of 0 repeats it."
        ),
    )


@importer("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    del stash_type  # It concerns 16-bit floats.
    require_parsed_type(start, "Range", (FLOAT32, *INDICES))
    y = ops.arange(start, limit, delta)
    computed = [name for name, x in (("start", start), ("end", limit), ("step", delta)) if not x.is_constant]
    return serves(
        y, lambda: f"{_why_not_stored(computed)}, so a Fill layer counts the numbers out, to the shape {show(y.shape)}."
    )


def _why_not_stored(computed: Sequence[str]) -> str:
    if not computed:
        return "The range is too long to store"
    return f"The {joined(computed)} {'is' if len(computed) == 1 else 'are'} known only at run time"


@importer("EyeLike", since=9)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.rank != 2:
        raise InvalidModel(f"EyeLike takes a matrix, but the input has {x.rank} dimensions.", at=x)
    require_parsed_type(x, "EyeLike", MOVABLE)
    if x.value.type.static_shape is None:
        raise Unsupported(
            f"The shape is {show(x.shape)}, but NVIDIA's parser stores an EyeLike as a constant, so it must be fixed.",
            at=x,
            hint="Compare a Range of the rows with a Range of the columns.",
        )
    y = ops.equal(diagonals(x), k).astype(x.dtype if dtype is None else numpy_dtype(dtype))
    return serves(y, lambda: f"A matrix of {extent_text(x.shape)} is too large to store, so diagonal {k} is marked.")


@importer("RandomUniform")
def random_uniform(
    *, shape: Sizes, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    _warn_of_noise(seed)
    return ops.random_uniform(shape, low, high, numpy_dtype(dtype))


@importer("RandomNormal")
def random_normal(
    *, shape: Sizes, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    _warn_of_noise(seed)
    return ops.random_normal(shape, mean, scale, numpy_dtype(dtype))


@importer("RandomUniformLike")
def random_uniform_like(x: Tensor, *, dtype: int | None = None, **settings: Any) -> Tensor:
    return random_uniform(shape=ops.shape(x), dtype=dtype or onnx_dtype(x.dtype), **settings)


@importer("RandomNormalLike")
def random_normal_like(x: Tensor, *, dtype: int | None = None, **settings: Any) -> Tensor:
    return random_normal(shape=ops.shape(x), dtype=dtype or onnx_dtype(x.dtype), **settings)


def _warn_of_noise(seed: float | None) -> None:
    lowers_as(
        "A Fill layer draws new noise at each run, so neither this result nor later ones can match another runtime's."
    )
    if seed is not None:
        ops.warn(f"The seed {seed:g} is ignored: TensorRT's Fill layer takes none.")

"""Operators that make a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench import ops
from workbench.errors import InvalidModel
from workbench.importers.registry import importer
from workbench.network.dtypes import Array
from workbench.ops import Tensor


@importer("Constant")
def constant(**forms: Any) -> Tensor:
    if len(forms) != 1:
        raise InvalidModel(f"A Constant needs exactly one value attribute, but has {len(forms)}.")
    ((form, value),) = forms.items()
    dtype = {"float": np.float32, "int": np.int64, "string": object}.get(form.removeprefix("value_").removesuffix("s"))
    return Tensor(ops.constant(value, dtype).value, is_initializer=True)


@importer("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    return ops.full(shape, np.zeros((), np.float32) if value is None else value)


@importer("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    return ops.arange(start, limit, delta)

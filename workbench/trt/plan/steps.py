"""One step of an engine, as TensorRT describes it."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

BITS = {
    "int64": 64,
    "fp32": 32,
    "int32": 32,
    "fp16": 16,
    "bf16": 16,
    "fp8": 8,
    "e8m0": 8,
    "int8": 8,
    "uint8": 8,
    "bool": 8,
    "fp4": 4,
    "int4": 4,
}
QUANTIZED = ("fp4", "int4", "fp8", "int8")
_NARROWEST_FIRST = (*QUANTIZED, "fp16", "bf16", "fp32")
_TYPE = re.compile(rf"\b({'|'.join(BITS)}|float|half|bfloat16)(?:\b|_|e\d)", re.IGNORECASE)
_TYPE_ALIASES = {"float": "fp32", "half": "fp16", "bfloat16": "bf16"}
_HEAVY_KIND = re.compile("conv|correlation|gemm|matrixmultiply|fullyconnected", re.IGNORECASE)
_CONVOLUTIONS = {"Corr", "Conv", "Deco"}
_HEAVY_OPERATIONS = {*_CONVOLUTIONS, "Fc", "Gemm"}
_MOVING_KINDS = {"reformat", "shuffle", "copy"}
_MOVING_OPERATIONS = {"Move", "Tran", "Resh", "Cast"}
_RESCALING_OPERATIONS = {"Mul", "Div", "Min", "Max", "Roun", "Cast", "Repl", "Resh", "Move"}


def type_named_in(text: str) -> str:
    """Return our name of the element type in a text such as "Half" or "Row major linear FP16 format", or else ""."""
    match = _TYPE.search(text)
    found = match[1].lower() if match else ""
    return _TYPE_ALIASES.get(found, found)


def short_format(text: str) -> str:
    """Return a format's short name, which newer releases put first, as in `(NHWC) Channel major format`."""
    match = re.match(r"\((\w+)\)", text)
    return match[1] if match else text.strip()


@dataclass(frozen=True)
class StepTensor:
    name: str
    shape: tuple[int, ...]
    """The tensor's sizes, of which a dynamic one is -1."""
    type: str
    format: str = ""

    @property
    def nbytes(self) -> int | None:
        if self.type not in BITS or any(size < 0 for size in self.shape):
            return None
        return (math.prod(self.shape) * BITS[self.type] + 7) // 8

    def __str__(self) -> str:
        return f"{self.type}[{','.join('?' if size < 0 else str(size) for size in self.shape)}]"


@dataclass(frozen=True)
class EngineStep:
    """An engine's step is one thing that it runs.

    Attributes:
        name: TensorRT's name for it.
        kind: TensorRT's word for the step, such as gemm, kgen (a generated kernel) or Reformat.
        nodes: The nodes fused into it. A node may also be spread over several steps.
        precision: The narrowest float or quantized type among its inputs, or else its outputs.

    Example:
        >>> "/classifier/Gemm" in bench.engine_plan().steps_of("/classifier/Gemm")[0].nodes
        True
    """

    name: str
    kind: str = ""
    nodes: tuple[str, ...] = ()
    inputs: tuple[StepTensor, ...] = ()
    constants: tuple[StepTensor, ...] = ()
    outputs: tuple[StepTensor, ...] = ()
    tactic: str = ""
    metadata: str = ""
    stage: int = 0
    """Which engine of a chain it is in, counted from 1. It is 0 where there is only one."""

    @property
    def operations(self) -> tuple[str, ...]:
        """The operations that the name of a generated kernel lists, as in `__myl_CorrAddRelu_myl0_2`."""
        match = re.match(r"__myl_([A-Za-z0-9]+)_", self.name)
        return tuple(re.findall(r"[A-Z][a-z0-9]*", match[1])) if match else ()

    @property
    def precision(self) -> str:
        """The narrowest float or quantized type among its inputs, or else its outputs; failing that, any type."""
        groups = [self.inputs, self.outputs]
        if not any(tensor.type for tensor in (*self.inputs, *self.outputs)):
            # TensorRT may tell no types for dynamic shapes, and then those of the weights stand in.
            groups = [tuple(tensor for tensor in self.constants if tensor.nbytes)]
        for tensors in groups:
            types = {tensor.type for tensor in tensors}
            if found := next((name for name in _NARROWEST_FIRST if name in types), None):
                return found
        return next((tensor.type for tensor in (*self.outputs, *self.inputs)), "")

    @property
    def is_heavy(self) -> bool:
        """Whether it holds a convolution or a matrix product."""
        in_name = not _HEAVY_OPERATIONS.isdisjoint(self.operations)
        return in_name or self.is_attention or bool(_HEAVY_KIND.search(self.kind))

    @property
    def is_attention(self) -> bool:
        """Whether it is a whole attention in one kernel."""
        return "mha" in self.kind.lower() or self.name.startswith(("_gemm_mha", "_gemv_mha", "__mha"))

    @property
    def is_convolution(self) -> bool:
        in_name = not _CONVOLUTIONS.isdisjoint(self.operations)
        return in_name or "conv" in self.kind.lower() or self.kind == "correlation"

    @property
    def is_compiled(self) -> bool:
        """Whether TensorRT's graph compiler made it, as it does all of TensorRT-RTX's."""
        return "_myl" in self.name

    @property
    def only_moves(self) -> bool:
        """Whether it computes nothing, and only lays its input out again or changes its type."""
        operations = set(self.operations)
        return self.kind.lower() in _MOVING_KINDS or (bool(operations) and operations <= _MOVING_OPERATIONS)

    @property
    def only_rescales(self) -> bool:
        """Whether it is a generated kernel of no more than quantizing or dequantizing takes."""
        return bool(self.operations) and set(self.operations) <= _RESCALING_OPERATIONS

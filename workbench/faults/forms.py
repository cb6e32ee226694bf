"""Parts of patterns that several families of faults share."""

from __future__ import annotations

from workbench.faults.fault import file_at
from workbench.faults.spot import Spot
from workbench.network.dtypes import DType

PRODUCTS = ("MatMul", "Gemm")
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
LAYOUT = (*RESHAPES, "Transpose", "Cast")
ACTIVATIONS = ("Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "Gelu", "HardSwish", "Swish")
DEQUANTIZING = ("DequantizeLinear", "TRT_FP8DequantizeLinear")
QUANTIZING = ("Cast", "QuantizeLinear", "DequantizeLinear")
EDGE_VLA_ON_JETPACK_6 = file_at("hungho77/EdgeVLA-TRT", "0e60665b4f7f423eb589bb377834fe3761c0aae3", "JETPACK6.md")


def codes_of(node: Spot) -> DType | None:
    """Return the type that a Conv or a product computes in, if both of its operands are dequantized."""
    operands = [node[position].before("Cast", "Transpose") for position in (0, 1)]
    return operands[1][0].dtype if all(x.op in DEQUANTIZING for x in operands) else None


def before_activation(x: Spot) -> Spot:
    """Return what an activation is applied to, or `x` if it is no activation's result. x * Sigmoid(x) is one."""
    x = x.before("Cast")
    if x.op in ACTIVATIONS:
        return x[0].before("Cast")
    if x.op == "Mul":
        for plain, gate in ((x[0], x[1]), (x[1], x[0])):
            if gate.before("Cast").op == "Sigmoid" and before_activation(gate) == plain.before("Cast"):
                return plain.before("Cast")
    return x


def before_bias(x: Spot) -> Spot:
    """Return what a constant is added to, or `x` if it is no such sum."""
    if x.op == "Add" and x[0].is_constant != x[1].is_constant:
        return x[1] if x[0].is_constant else x[0]
    return x


def is_projection(x: Spot) -> bool:
    return x.op in PRODUCTS and x[1].before("Transpose", *QUANTIZING).is_constant


def is_depthwise(x: Spot) -> bool:
    return x.op == "Conv" and x.attribute("group", 1) > 1 and x[1].most(1) == 1

"""A small model for each limit of a release, with the last release that has the limit and the first that hasn't."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx

from tests.graphs import parsed
from tests.oracles import floats, ints, one_node
from workbench.targets.releases import RELEASES

NEWEST = str(RELEASES[-1])


@dataclass
class Row:
    model: onnx.ModelProto
    inputs: dict
    last: str
    first: str | None
    """None where no release takes it."""
    says: str
    rule: str | None
    """None where there is no fix."""


def row(last, first, says, rule, op, inputs, constants=None, *, n=(), **given):
    """`n` names the inputs whose first axis is dynamic."""
    model = one_node(op, inputs, constants, dynamic={name: {0: "n"} for name in n}, **given)
    return Row(model, inputs, last, first, says, rule)


def graph(last, first, says, rule, text, inputs, constants=None, opset=17):
    return Row(parsed(text, constants=constants, opset=opset), inputs, last, first, says, rule)


def computed_axes(last, first, op, operands, result, **constants):
    text = f"g (float[2,1,3] x) => (float{result} y) {{ axes = Neg(stored)  [node] y = {op}({operands}) }}"
    stored = np.array(-1 if op == "CumSum" else [-1], np.int64)
    return graph(
        last, first, "stored as a constant", "fold-parameters", text, THIN, {"stored": stored, **constants}, 18
    )


X, THIN, IMAGE = {"x": floats(3, 8)}, {"x": floats(2, 1, 3)}, {"x": floats(2, 4, 5, 6)}
WHOLE = {"x": (floats(3, 8) * 5).astype(np.int32)}
NORM = {"scale": floats(8, seed=1), "bias": floats(8, seed=2)}
BY_CHANNEL = {"scale": floats(4, seed=1), "bias": floats(4, seed=2)}
SAMPLED = {"x": floats(2, 2, 4, 4), "grid": floats(2, 3, 3, 2, seed=1) / 2}
VOLUME = {"x": floats(2, 2, 3, 4, 5), "grid": floats(2, 2, 3, 4, 3, seed=1)}
HEADS = {name: floats(1, 2, 4, 16, seed=n).astype(np.float16) for n, name in enumerate("qkv")}
ROWS_AT = {"at": ints([0], [2], [0]), "updates": floats(3, 8, seed=1)}
CODES = np.arange(-7, 9).reshape(4, 4).clip(-7, 7)
SCALES = np.float32([0.1, 0.2, 0.3, 0.4])
BOXES = {"boxes": np.sort(abs(floats(1, 5001, 4)), -1), "scores": abs(floats(1, 1, 5001, seed=1))}
NMS_LIMITS = {"most": ints(3), "overlap": np.float32([0.5]), "least": np.float32([0.1])}
BRANCHES = """g (float[4] x, bool flag) => (float[n] y) {
    [node] y = If(flag) <then_branch = a () => (float[4] p) { p = Neg(x) },
                         else_branch = b () => (float[8] q) { q = Concat<axis = 0>(x, x) }> }"""
SWAPPED = """g (float[n,8] x, bool flag) => (float[n,8] y, float[n,8] z) {
    [node] y, z = If(flag) <then_branch = a () => (float[n,8] p, float[n,8] q) { q = Neg(x)  p = Abs(x) },
                            else_branch = b () => (float[n,8] r, float[n,8] s) { r = Relu(x)  s = Neg(r) }> }"""
THREE_RESULTS = """g (float[n,8] x, bool flag) => (float[n,8] y, float[n,8] z, float[n,8] w) { [node] y, z, w = If(flag) <
    then_branch = a () => (float[n,8] p, float[n,8] q, float[n,8] u) { p = Abs(x)  q = Neg(x)  u = Relu(x) },
    else_branch = b () => (float[n,8] r, float[n,8] s, float[n,8] v) { r = Relu(x)  s = Abs(x)  v = Neg(x) }> }"""
KNOWN_BRANCH = BRANCHES.replace(
    ", bool flag) => (float[n] y) {", ") => (float[n] y) { all = Size(x)  flag = Greater(all, two)"
)
ROW_BY_ROW = """g (float[3,8] x) => (float[8] y) {
    first = ReduceMax<axes = [0], keepdims = 0>(x)  [node] y = Loop(turns, yes, first) <
    body = b (int64 i, bool go, float[8] s) => (bool more, float[8] t) {
        more = Identity(go)  row = Gather(x, i)  t = Add(s, row) }> }"""
TURNS = {"turns": np.int64(3), "yes": np.array(True)}
ATTRIBUTE = "g (float[3,8] x) => (float{} y) {{ [node] at = Constant<{}>()  y = Gather(x, at) }}"
SCATTERED = """g (float[n,8] x) => (float[m,8] y) {{ sizes = Shape(x)  high = Gather(sizes, zero)
    [node] pads = {}  y = Pad(x, pads) }}"""
PLACES = {"zero": ints(0), "none": ints(0, 0, 0, 0), "place": ints([2])}
FED_SCALES = """g (float[4,4] x, float[4] s) => (float[4,4] y) { [node] v = DequantizeLinear<axis = 0>(w, s)
    y = Mul(x, v) }"""
FUNCTION = """g (float[3,8] x) => (float[3,8] y) { [node] y = local.twice(x) }
    <domain: "local", opset_import: ["": 17]> twice (a) => (b) { b = Add(a, a) }"""
LARGE = "g (float[1,1] x) => (float[65536,32768] y) { [node] y = Expand(x, size) }"


def weights(last, first, says, rule, codes, scales, *more, opset=21, **given):
    attributes = ", ".join(f"{name} = {value}" for name, value in given.items())
    constants = {"w": codes, "s": scales} | dict(zip(["z"], more, strict=False))
    kind, shape = "float16" if scales.dtype == np.float16 else "float", ",".join(map(str, codes.shape))
    node = f"DequantizeLinear{f'<{attributes}>' * bool(given)}({', '.join(constants)})"
    text = f"g ({kind}[{shape}] x) => ({kind}[{shape}] y) {{ [node] v = {node}  y = Mul(x, v) }}"
    return graph(last, first, says, rule, text, {"x": floats(*codes.shape).astype(scales.dtype)}, constants, opset)


INT8, INT4, FP8 = CODES.astype(np.int8), CODES.astype(ml_dtypes.int4), CODES.astype(ml_dtypes.float8_e4m3fn)
ZEROS, BLOCKS = np.zeros(4, np.int8), abs(floats(4, 2)) + 0.1
HALF = np.float16
SIZES = {"one": ints(1), "two": np.int64(2), "flat": ints(-1), "swap": ints(1, 0), "rows": ints([1], [0])}
REPEATED = """g (float[n,8] x) => (float[n,m] y) { count = Shape(x)  first = Slice(count, zero, one)
    values = Concat<axis = 0>(one, first)  [node] hot = OneHot(one, two, values)
    repeats = Reshape(hot, flat)  y = Tile(x, repeats) }"""
COUNTED = "g (float[n,8] x) => (int64[n] y) { rows = Shape<end = 1>(x)  [node] y = Range(zero, rows, step) }"
NOISY = """g (float[3,8] x) => (float[3,8] y) { [node] noise = RandomUniformLike<low = 2.1, high = 2.9>(like)
    whole = Floor(noise)  y = Add(x, whole) }"""
GATHERED = "g (float[n,8] x) => (float[8,n] y) {{ sizes = Shape(x)  [node] to = {}  y = Reshape(x, to) }}"
PER_CHANNEL = """g (int8[2,4,3] x) => (float[2,4,3] y) { [node] y = DequantizeLinear<axis = 1>(x, s, z) }"""
ALIASED = """g (float[3,8] x) => (float[3,8] y) { a = Neg(x)  [node] y = local.less(x, a) }
    <domain: "local", opset_import: ["": 17]> less (a, b) => (c) { c = Sub(a, b) }"""
SHADOWED = """g (float[3,8] x) => (float[3,8] y) { a = Neg(x)  e = Exp(a)  [node] y = local.less(x, e) }
    <domain: "local", opset_import: ["": 17]> less (a, b) => (c) { c = Sub(a, b) }"""
NO_SLOPE = """g (float[3,8] x) => (float[3,8] y) { [node] y = local.bend(x) }
    <domain: "local", opset_import: ["": 17]> bend <slope> (a) => (b) { b = Elu<alpha: float = @slope>(a) }"""
NO_LOW = """g (float[3,8] x) => (float[3,8] y) <float half = {0.5}> { [node] y = local.limit(x, "", half) }
    <domain: "local", opset_import: ["": 17]> limit (a, low, high) => (b) { b = Clip(a, low, high) }"""
NESTED = """g (float[3,8] x) => (float[3,8] y) { [node] y = local.outer(x) }
    <domain: "local", opset_import: ["": 17, "local": 1]> outer (self) => (c) { b = Neg(self)  c = local.inner(b) }
    <domain: "local", opset_import: ["": 17]> inner (self) => (d) { d = Relu(self) }"""


def halves(arrays, dtype=HALF):
    return {name: x.astype(dtype) if x.dtype == np.float32 else x for name, x in arrays.items()}


def cell(last, first, says, rule, op, given="", dtype=HALF, opset=17):
    """`given` has a letter for each optional input: l for the lengths, h for the first states."""
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    arrays = {"x": floats(5, 3, 2), "l": np.int32([5, 1, 3]), "h": floats(1, 3, 4, seed=1)}
    inputs = halves({name: x for name, x in arrays.items() if name in f"x{given}"}, dtype)
    stored = halves({"w": floats(1, 4 * gates, 2, seed=2), "r": floats(1, 4 * gates, 4, seed=3) / 2}, dtype)
    optional = [name if name in given else "" for name in ("lhh" if op == "LSTM" else "lh")]
    order = ["x", "w", "r", "", *optional] if given else None
    return row(last, first, says, rule, op, inputs, stored, order=order, hidden_size=4, opset=opset)


def unnamed_outputs(limit):
    limit.model.graph.node[0].output.append("")
    return limit


# fmt: off
ROWS = {
    "LayerNormalization": row("8.5", "8.6", "has no", "write-out-layer-norm", "LayerNormalization", X, NORM, n="x", opset=17),
    "IsInf": row("8.5", "8.6", "has no", "infinity-by-comparison", "IsInf", {"x": np.float32([1, np.inf, -np.inf])}, n="x", opset=17),
    "IsInf of one sign": row("8.5", "8.6", "has no", "infinity-by-comparison", "IsInf", {"x": np.float32([1, np.inf, -np.inf])}, detect_positive=0),
    "CastLike": row("8.6", "10.0", "has no", "cast-like-as-cast", "CastLike", X, {"like": np.float16(0)}, n="x"),
    "Gelu": row("8.6", "10.0", "has no", "expand-function", "Gelu", X, opset=20),
    "Hardmax": row("8.6", "10.0", "has no", "hardmax-by-comparison", "Hardmax", IMAGE, axis=1),
    "Hardmax of opset 11": row("8.6", "10.0", "has no", "hardmax-by-comparison", "Hardmax", IMAGE, axis=2, opset=11),
    "Mish": row("8.6", "10.0", "has no", "expand-function", "Mish", X),
    "a function": graph("8.6", "10.0", "functions", "inline-function", FUNCTION, X),
    "DeformConv": row("10.0", "10.1", "has no", "deform-by-grid-sample", "DeformConv", {"x": floats(1, 1, 3, 3), "shifts": floats(1, 8, 2, 2)}, {"w": floats(1, 1, 2, 2)}, order=["x", "w", "shifts"], opset=22),
    "a window": graph("10.3", "10.4", "has no", "fold-node", "g (float[8] x) => (float[8] y) { [node] w = HannWindow(n)  y = Mul(x, w) }", {"x": floats(8)}, {"n": np.int64(8)}),
    "STFT": row("10.4", "10.5", "has no", "stft-as-matmul", "STFT", {"x": floats(1, 32, 1)}, {"step": np.int64(4), "window": floats(8)}, opset=17),
    "Attention": row("10.13", "10.14", "has no", "expand-function", "Attention", HEADS, opset=23),
    "Attention of rank 3": row("10.13", "10.14", "has no", "expand-function", "Attention", {name: x[0] for name, x in HEADS.items()}, q_num_heads=1, kv_num_heads=1, opset=23),
    "RMSNormalization": row("10.14", "10.15", "has no", "expand-function", "RMSNormalization", X, {"scale": floats(8)}, opset=23),
    "RotaryEmbedding": row("10.14", "10.15", "has no", "expand-function", "RotaryEmbedding", {"x": floats(1, 2, 4, 8), "cos": floats(1, 4, 4), "sin": floats(1, 4, 4, seed=1)}, opset=23),
    "Swish": row("10.16", "11", "has no", "expand-function", "Swish", X, opset=24),

    "GridSample, linear": row(NEWEST, None, "nearest pixel", "drop-default-attributes", "GridSample", SAMPLED, n=SAMPLED, mode="linear", opset=20),
    "GridSample, cubic": row(NEWEST, None, "nearest pixel", "cubic-as-bicubic", "GridSample", SAMPLED, n=SAMPLED, mode="cubic", opset=22),
    "axes as an input": row("8.6", "10.0", "reduce all axes instead of [1]", "axes-as-attribute", "ReduceMean", X, {"axes": ints(1)}, n="x"),
    "noop_with_empty_axes": row("8.6", "10.0", "all axes instead of none", "axes-as-attribute", "ReduceMax", X, n="x", noop_with_empty_axes=1),
    "noop_with_empty_axes in a sum": row("8.6", "10.0", "all axes instead of none", "axes-as-attribute", "ReduceSum", X, noop_with_empty_axes=1, opset=13),
    "a sum of no axes": row("8.6", "10.0", "not sum all axes", "axes-as-attribute", "ReduceSum", X, {"axes": ints()}, opset=13),
    "ReduceLogSumExp": row("10.14", None, "reduce all axes", "write-out-log-sum-exp", "ReduceLogSumExp", X, {"axes": ints(1)}, n="x", keepdims=0),
    "ScatterElements": row("8.6", "10.0", "would overwrite", "combine-scattered-elements", "ScatterElements", X, {"at": np.zeros((3, 8), np.int64), "updates": floats(3, 8, seed=1)}, reduction="add"),
    "ScatterND": row("8.6", None, "would overwrite", "combine-scattered-rows", "ScatterND", X, ROWS_AT, reduction="add"),
    "Shape": graph("8.6", "10.0", "the whole shape", "slice-whole-shape", "g (float[n,8] x) => (int64[1] y) { [node] y = Shape<end = 1>(x) }", X),
    "antialias": row("8.6", None, "without smoothing", "resize-by-gathering", "Resize", IMAGE, {"to": ints(2, 4, 3, 3)}, order=["x", "", "", "to"], mode="linear", antialias=1),
    "keep_aspect_ratio_policy": row("8.6", None, "would stretch", "resize-by-gathering", "Resize", IMAGE, {"to": ints(3, 3)}, order=["x", "", "", "to"], axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
    "Resize's axes": row("8.6", "10.0", "ignores the axes", "resize-every-axis", "Resize", IMAGE, {"to": ints(12, 10)}, order=["x", "", "", "to"], axes=[3, 2], mode="linear"),
    "Resize's axes with scales": row("8.6", "10.0", "ignores the axes", "resize-every-axis", "Resize", IMAGE, {"by": np.float32([2])}, order=["x", "", "by"], axes=[3]),
    "num_outputs": row("8.6", "10.0", "drop what is left over", "state-split-sizes", "Split", X, n="x", outputs=3, num_outputs=3, axis=1),
    "LpPool's ceil_mode": row("8.6", None, "last window", "ceil-mode-as-padding", "LpPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    "an int64 constant": row("8.6", "10.0", "2147483647 instead of 4294967296", None, "Add", {"x": ints(1, 2)}, {"large": ints(2**32)}),
    "an int64 product": row("8.6", "10.0", "meets the integer 4000000000", None, "Mul", {"x": ints(1, 40_000)}, {"by": ints(100_000)}),
    "an int64 input": row("8.6", "10.0", "meets the integer 8589934592", None, "Cast", {"x": ints(2**33)}, to=1),
    "many boxes": row(NEWEST, None, "best 5,000", "suppress-among-best", "NonMaxSuppression", BOXES, NMS_LIMITS, n=BOXES),

    "bfloat16": row("8.6", "10.0", "no bfloat16", None, "Cast", X, to=16),
    "uint8 to an integer": row("8.5", "8.6", "uint8", "cast-uint8-through-floats", "Cast", {"x": np.uint8([0, 7, 255])}, n="x", to=6),
    "no zero point": weights("8.6", "10.0", "zero point", "plain-int8-quantization", INT8, SCALES, axis=0),
    "float16 scales": weights("8.6", "10.0", "as float32", "plain-int8-quantization", INT8, SCALES.astype(np.float16), ZEROS, axis=0),
    "no axis": weights("10.12", "10.13", "instead of axis 1", "plain-int8-quantization", INT8, SCALES, ZEROS),
    "no axis for fp8": weights("10.12", "10.13", "instead of axis 1", "state-quantization-axis", FP8, SCALES),
    "int4": weights("8.6", "10.0", "no int4", "plain-int8-quantization", INT4, SCALES, axis=0),
    "fp8": weights("8.6", "10.0", "float8", "dequantize-constant", FP8, SCALES, axis=0),
    "blocks of rank 3": weights("10.6", "10.7", "only for matrices", "dequantize-constant", INT4[None], BLOCKS[None], axis=2, block_size=2),
    "blocks of int8": weights(NEWEST, None, "by block for int8", "dequantize-constant", INT8, BLOCKS, axis=1, block_size=2),
    "blocks of fp8": weights(NEWEST, None, "by block", "dequantize-constant", FP8, BLOCKS, axis=1, block_size=2),
    "a scale that is an input": graph("10.12", "10.13", "a constant", "dequantize-in-floats", "g (int8[4] x, float s) => (float[4] y) { [node] y = DequantizeLinear(x, s, z) }", {"x": INT8[0], "s": np.float32(0.5)[...]}, {"z": np.int8(0)}),
    "GroupNormalization": row("10.8", "10.9", "for each channel", "group-norm-as-instance-norm", "GroupNormalization", IMAGE, BY_CHANNEL, n="x", num_groups=2, opset=21),
    "InstanceNormalization": row("8.6", "10.0", "plugin", "write-out-instance-norm", "InstanceNormalization", IMAGE | BY_CHANNEL, n="x", opset=17),
    **{
        f"a volume, {mode}, {padding}": row("11", "11.2", "rank 4", "sample-volume-by-gathering", "GridSample", VOLUME, n=VOLUME, mode=mode, padding_mode=padding, align_corners=corners, opset=20)
        for mode, padding, corners in (("linear", "zeros", 0), ("linear", "reflection", 0), ("nearest", "reflection", 1), ("linear", "border", 1))
    },
    "the reduction none": row("10.8", "10.9", "even 'none'", "drop-default-attributes", "ScatterND", X, {"at": ints([1]), "updates": floats(1, 8)}, reduction="none"),
    "unequal branches": graph("10.10", "10.11", "one shape", None, BRANCHES, {"x": floats(4), "flag": np.array(True)}),
    "K as an input": row("8.5", "8.6", "K stored", None, "TopK", X | {"k": ints(2)}, outputs=2),
    "TopK of integers": row("8.5", "8.6", "only floats", "rank-integers-as-floats", "TopK", {"x": np.int32([[3, 9, -4, 1]])}, {"k": ints(2)}, outputs=2),
    "ArgMax of integers": row("8.5", "8.6", "only floats", "rank-integers-as-floats", "ArgMax", WHOLE, axis=1),
    "computed axes of Slice": computed_axes("10.2", "10.3", "Slice", "x, zero, one, axes", "[2,1,3]", zero=ints(0), one=ints(1)),
    "computed axes of Pad": computed_axes("10.3", "10.4", "Pad", "x, pads, , axes", "[2,3,3]", pads=ints(1, 1)),
    "computed axes of Squeeze": computed_axes("10.6", "10.7", "Squeeze", "x, axes", "[2,3]"),
    "computed axes of Unsqueeze": computed_axes("10.6", "10.7", "Unsqueeze", "x, axes", "[2,1,1,3]"),
    "a computed axis of CumSum": computed_axes("10.7", "10.8", "CumSum", "x, axes", "[2,1,3]"),
    "axes at run time": row(NEWEST, None, "when it builds", None, "CumSum", X | {"axis": np.array(1)}),
    "Pad's axes": row("8.6", "10.0", "axes input", "pad-every-axis", "Pad", X, {"pads": ints(1, 2), "axes": ints(-1)}, n="x", order=["x", "pads", "", "axes"]),
    "wrap": row("8.6", "10.0", "'wrap'", "wrap-by-gathering", "Pad", X, {"pads": ints(0, 3, 0, 2)}, n="x", mode="wrap", opset=19),
    "an integer exponent": row("10.7", "10.8", "exponent", "power-without-integers", "Pow", X, {"power": ints(3)}, n="x"),
    "the lowest integer": row("10.16", None, "lowest int32", "add-in-halves", "Sub", WHOLE, {"lowest": np.int32(-(2**31))}),
    "an integer base": row("10.11", "10.12", "only floats", "power-without-integers", "Pow", WHOLE, {"power": np.int32(3)}),
    "integers to many powers": row("10.11", None, "only floats", "power-without-integers", "Pow", WHOLE, {"power": np.int32(np.arange(8) % 4)}),
    "Relu of integers": row("8.6", "10.0", "only floats", "expand-function", "Relu", {"x": ints(-3, 0, 5)}),
    "Sign of integers": row("8.6", "10.0", "only floats", "sign-by-clamping", "Sign", WHOLE, n="x"),
    "an ellipsis": row("8.6", "10.0", "'...'", "einsum-in-pairs", "Einsum", IMAGE, {"w": floats(6, 2)}, n="x", equation="...i,ij->...j"),
    "a diagonal": row("10.11", "10.12", "diagonal", "einsum-in-pairs", "Einsum", {"x": floats(2, 3, 3)}, n="x", equation="bii->ib"),
    "three operands": row("8.6", "10.0", "more than two", "einsum-in-pairs", "Einsum", X, {"a": floats(8, 2), "b": floats(2, 3)}, equation="ij,jk,ki->i"),
    "broadcasting in Einsum": row("10.11", "10.12", "broadcast", "einsum-in-pairs", "Einsum", X, {"w": floats(1, 8)}, equation="ij,ij->i"),
    "Trilu of rank 4": row("8.5", "8.6", "rank of 2 or 3", "triangle-by-mask", "Trilu", IMAGE, {"k": np.int64(1)}, n="x", upper=0),
    "ReverseSequence": row("8.5", "8.6", "fixed shape", "reverse-by-gathering", "ReverseSequence", X | {"lengths": ints(2, 8, 5)}, n=("x", "lengths"), batch_axis=0, time_axis=1),
    "half_pixel_symmetric": row(NEWEST, None, "symmetric", "resize-by-gathering", "Resize", IMAGE, {"by": np.float32([1, 1, 1.5, 1.5])}, order=["x", "", "by"], mode="linear", coordinate_transformation_mode="half_pixel_symmetric", opset=19),
    "2^31 elements": graph("10.10", "10.11", "2^31", None, LARGE, {"x": floats(1, 1)}, {"size": ints(65536, 32768)}),

    "GRU in float16, misread": cell("10.3", "10.4", "takes the 1 of", "write-out-cell", "GRU", "h"),
    "GRU in float16, refused": cell("10.1", "10.4", "in float32", "write-out-cell", "GRU", "h"),
    "GRU in bfloat16": cell(NEWEST, None, "in float32", "write-out-cell", "GRU", "h", ml_dtypes.bfloat16, 22),
    "GRU with no first state": cell(NEWEST, None, "first state", "state-first-states", "GRU"),
    "RNN with no first state": cell(NEWEST, None, "first state", "state-first-states", "RNN"),
    "LSTM with no first state": cell("10.14", "10.15", "first state", "state-first-states", "LSTM"),
    "sequence_lens in float16": cell(NEWEST, None, "shorter sequence", "write-out-cell", "LSTM", "lh"),
    "alpha in float16": row("10.16", "11", "alpha 0.5", "gemm-as-matmul", "Gemm", halves(X), halves({"w": floats(2, 8)}), n="x", alpha=0.5, transB=1),
    "beta in float16": row("10.16", "11", "beta 2", "gemm-as-matmul", "Gemm", halves(X), halves({"w": floats(8, 2), "c": floats(2)}), beta=2.0),
    "IsInf of one sign in float16": row("10.15", "10.16", "tells a sign", "infinity-by-comparison", "IsInf", {"x": HALF([1, np.inf, -np.inf])}, detect_negative=0, opset=20),
    "STFT in float16": row(NEWEST, None, "only float32", "stft-as-matmul", "STFT", halves({"x": floats(1, 32, 1) / 4}), halves({"step": np.array(4), "window": floats(8)}), opset=17),
    "Pow of mixed floats": row("10.11", "10.12", "one type", "compute-in-float32", "Pow", halves(X), {"power": np.float32(2)}),
    "BatchNormalization of mixed floats": row("10.6", "10.7", "one type", "compute-in-float32", "BatchNormalization", halves(IMAGE), BY_CHANNEL | {"mean": floats(4), "variance": SCALES}),
    "InstanceNormalization in bfloat16": row("10.6", "10.7", "bfloat16", "write-out-instance-norm", "InstanceNormalization", halves(IMAGE, ml_dtypes.bfloat16), halves(BY_CHANNEL, ml_dtypes.bfloat16), opset=22),

    "no name for Slice's axes": row("10.8", "10.9", "name is empty", "name-slice-axes", "Slice", X, {"start": ints(0, 0), "end": ints(3, 8), "step": ints(2, 3)}, order=["x", "start", "end", "", "step"]),
    "no name for ConvTranspose's bias": row("10.9", "10.10", "name is empty", "drop-empty-names", "ConvTranspose", IMAGE, {"w": floats(4, 2, 2, 2)}, order=["x", "w", ""]),
    "no name for Conv's bias": row(NEWEST, None, "name is empty", "drop-empty-names", "Conv", IMAGE, {"w": floats(2, 4, 2, 2)}, order=["x", "w", ""]),
    "no name for Gemm's C": row(NEWEST, None, "name is empty", "drop-empty-names", "Gemm", X, {"w": floats(8, 2)}, order=["x", "w", ""]),
    "no name for Clip's minimum": row(NEWEST, None, "name is empty", "drop-empty-names", "Clip", X, order=["x", ""]),
    "no name for MaxPool's indices": unnamed_outputs(row("10.5", "10.6", "only one has a name", "drop-empty-names", "MaxPool", IMAGE, kernel_shape=[2, 2])),
    "no kernel_shape": row("10.3", "10.4", "kernel_shape", "state-kernel-shape", "Conv", IMAGE | {"w": floats(2, 4, 3, 2)}, n="x"),
    "no sampling_ratio": row(NEWEST, None, "each bin once", "state-sampling-ratio", "RoiAlign", IMAGE, {"rois": np.float32([[0, 0, 4, 3]]), "at": ints(0)}, opset=17),
    "noise like a stored tensor": graph("10.10", "10.11", "it is stored", "state-random-shape", NOISY, X, {"like": floats(3, 8)}),
    "Resize's axes beside a dynamic one": row(NEWEST, None, "leaves alone", "resize-every-axis", "Resize", IMAGE, {"to": ints(12, 10)}, n="x", order=["x", "", "", "to"], axes=[3, 2], mode="linear"),
    "a stored uint8 output": row(NEWEST, None, "stored uint8", "fold-node", "Identity", {}, {"codes": np.uint8([0, 7, 255])}),
    "a parameter named as a tensor": graph("10.7", "10.8", "parameter 'a'", "inline-function", SHADOWED, X),
    "an argument named as a parameter": graph(NEWEST, None, "argument 'a'", "inline-function", ALIASED, X),
    "an attribute with no value": graph(NEWEST, None, "attribute 'slope'", "inline-function", NO_SLOPE, X),
    "a call with an empty input": graph(NEWEST, None, "leaves one out", "inline-function", NO_LOW, X),
    "a function named as an operator": graph(
        NEWEST, None, "the name alone", "inline-function", FUNCTION.replace("twice", "Relu"), X
    ),
    "a parameter named as the caller's": graph("10.7", "10.8", "parameter 'self'", "inline-function", NESTED, X),

    "OneHot that decides a shape": graph("8.6", "10.0", "work out a shape", "one-hot-by-comparison", REPEATED, X, SIZES | {"zero": ints(0)}),
    "GatherElements that decides a shape": graph("10.3", "10.4", "work out a shape", "gather-sizes-plainly", GATHERED.format("GatherElements(sizes, swap)"), X, SIZES),
    "GatherND that decides a shape": graph("10.3", "10.4", "work out a shape", "gather-sizes-plainly", GATHERED.format("GatherND(sizes, rows)"), X, SIZES),
    **{
        f"Range of lists on {last}": graph(last, first, "only scalars", "range-of-scalars", COUNTED, X, {"zero": np.int64(0), "step": np.int64(1)})
        for last, first in (("10.1", "10.2"), (NEWEST, None))
    },
    "ScatterND that decides a shape": graph("8.6", "10.0", "work out a shape", "scatter-sizes-plainly", SCATTERED.format("ScatterND(none, place, high)"), X, PLACES),
    "ScatterElements that decides a shape": graph("8.6", "10.0", "work out a shape", "scatter-sizes-plainly", SCATTERED.format("ScatterElements(none, at, high)").replace("8] x", "8] x, int64[1] at"), X | {"at": ints(-2)}, PLACES),
    "Range of lists on 8.6": graph("8.6", "10.2", "only scalars", "range-of-scalars", COUNTED.replace("rows = Shape<end = 1>(x)", "sizes = Shape(x)  rows = Gather(sizes, first)"), X, {"zero": np.int64(0), "step": np.int64(1), "first": ints(0)}),
    "value_int": graph("8.6", "10.0", "0 instead of -1", "constant-as-tensor", ATTRIBUTE.format("[8]", "value_int = -1"), X),
    "value_ints": graph("8.6", "10.0", "none of these 2", "constant-as-tensor", ATTRIBUTE.format("[2,8]", "value_ints = [2, 0]"), X),
    "results out of order": graph("8.6", "10.0", "'q', 'p' instead of 'p', 'q'", "list-branch-results", SWAPPED, X | {"flag": np.array(True)}),
    "three results of an If": graph("8.6", "10.0", "mix up these 3", "separate-branch-results", THREE_RESULTS, X | {"flag": np.array(True)}),
    "a known branch of another shape": graph("10.10", "10.11", "one shape", "inline-known-branch", KNOWN_BRANCH, {"x": floats(4)}, {"two": np.int64(2)}),
    "an iteration number": graph("8.5", "8.6", "list of one", "iteration-number-as-scalar", ROW_BY_ROW, X, TURNS),
    "negative pads": row("10.3", "10.4", "below 0", "crop-by-slicing", "Pad", X, {"pads": ints(1, -2, -1, 3)}, n="x", opset=17),
    "ReduceLogSum of no axes": row("8.6", "10.0", "empty list", "axes-as-attribute", "ReduceLogSum", {"x": abs(X["x"])}, {"axes": ints()}, opset=18),
    "ReduceSum of no axes": row("8.6", "10.0", "empty list", "axes-as-attribute", "ReduceSum", X, {"axes": ints()}, noop_with_empty_axes=1, opset=13),
    "weights cast for a product": graph("8.6", "10.0", "as float16", "dequantize-constant", "g (float16[4,4] x) => (float16[4,4] y) { [node] v = DequantizeLinear<axis = 1>(w, s, z)  h = Cast<to = 10>(v)  y = MatMul(x, h) }", {"x": floats(4, 4).astype(np.float16)}, {"w": INT8, "s": SCALES, "z": ZEROS}),
    "computed scales along the first axis": graph(NEWEST, None, "along the last axis", "dequantize-in-floats", FED_SCALES, {"x": floats(4, 4), "s": SCALES}, {"w": INT8}),
    "two dynamic sizes in Einsum": graph("10.11", "10.12", "broadcast", "einsum-in-pairs", 'g (float[n,8] x, float[m,8] w) => (float[k] y) { [node] y = Einsum<equation = "ij,ij->i">(x, w) }', X | {"w": floats(1, 8)}),
    "a partial product of 9 axes": row("10.11", "10.12", "9 axes", "einsum-in-pairs", "Einsum", {"x": floats(2, 2, 2, 2, 2), "v": floats(2, 2, 2, 2, 2), "w": floats(2)}, equation="abcde,efghi,i->a"),

    "an activation by channel": graph(NEWEST, None, "only for weights", "dequantize-in-floats", PER_CHANNEL, {"x": np.int8(floats(2, 4, 3) * 30)}, {"s": SCALES, "z": ZEROS}),
    "blocks along the first axis": weights(NEWEST, None, "last two axes", "dequantize-constant", INT4.reshape(4, 2, 2), BLOCKS.reshape(2, 2, 2), axis=0, block_size=2),
    "odd rows of int4": weights("10.5", "10.6", "last size", "dequantize-constant", INT4[:, :3], SCALES, axis=0),
    "an odd count of int4": weights(NEWEST, None, "even number", "dequantize-constant", INT4[:3, :3], SCALES[:3], axis=0),
    "negative scales of int4": weights(NEWEST, None, "above 0", "recentre-weights", INT4, -BLOCKS, axis=1, block_size=2),
    "output_dtype": weights("10.9", "10.10", "output_dtype", "drop-output-dtype", INT8, SCALES, axis=0, output_dtype=1, opset=23),
    "output_dtype with a zero point": weights("10.16", "11", "output_dtype", "drop-output-dtype", INT8, SCALES, ZEROS, axis=0, output_dtype=1, opset=23),
}
# fmt: on

BLOCKED = weights(NEWEST, None, "", None, INT4, BLOCKS, axis=1, block_size=2)
UNDER_OLD_OPSET = weights(NEWEST, None, "", None, INT4, BLOCKS, axis=1, block_size=2, opset=17).model

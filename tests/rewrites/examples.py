"""A model for each rule, for `test_harsh_inputs.py`. A new rule needs an entry here and in `harsh_counts.json`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
import onnx
from scipy.special import erf

import workbench as wb
from tests import control_models as control
from tests.compile import test_masks as masks
from tests.faults.cases import CASES as FAULT_CASES
from tests.graphs import parsed
from tests.oracles import floats, ints, one_node, run_onnxruntime, typed_by_onnxruntime
from tests.recurrent_models import recurrent
from tests.rewrites import test_arithmetic as arithmetic
from tests.rewrites import test_bitsandbytes as bitsandbytes
from tests.rewrites import test_control_flow as flow
from tests.rewrites import test_detection_plugins as detection
from tests.rewrites import test_fused as fused
from tests.rewrites import test_misread as misread
from tests.rewrites import test_mixed_floats as mixed_floats
from tests.rewrites import test_openmmlab as openmmlab
from tests.rewrites import test_quantized as quantized
from tests.rewrites import test_sequences as sequences
from tests.rewrites import test_suppression as suppression
from tests.rewrites import test_windows as windows
from tests.targets import rows as releases
from tests.targets import test_old_parsers as old_parsers


@dataclass
class Example:
    model: onnx.ModelProto
    inputs: dict
    kept: str = ""
    """The inputs, separated by spaces, that hold settings such as lengths and places, and so keep their values."""
    meaning: onnx.ModelProto | Callable | None = None
    """For a model that neither onnxruntime nor ONNX can run: its like, or a function from inputs to outputs."""
    left_out: tuple[str, ...] = ()
    """The kinds of input for which the original has no one right result. Never for a fault of the rule.

    They run in a process of their own, and a kind must go from here once the original and the rule agree on it.
    """
    tolerance: float = 1e-4
    shapes: dict | None = None
    """The range, as arguments of `load`, for a rule that needs one."""
    target: str = "rtx"


def node(op, inputs, constants=None, *, n="x", axes=(0,), kept="", meaning=None, left_out=(), tolerance=1e-4, **given):
    """One node. The `axes` of the inputs named in `n` are dynamic."""
    dynamic = {name: {axis: f"n{axis}" for axis in axes} for name in n.split()}
    model = one_node(op, inputs, constants, dynamic=dynamic, **given)
    if meaning is None and (given.get("domain") or not onnx.defs.has(op)):
        model = typed_by_onnxruntime(model, inputs)
    return Example(model, inputs, kept, meaning, left_out, tolerance)


def contrib(op, inputs, constants=None, **given):
    return node(op, inputs, constants, domain="com.microsoft", **given)


def graph(text, inputs, constants=None, opset=18, **given):
    return Example(parsed(text, constants=constants, opset=opset), inputs, **given)


def looped(header, body, scan=False, **given):
    return Example(flow.ranked(control.loop(header, body, scan=scan), z=3), control.X, **given)


def sequence(case):
    return Example(sequences.model(*sequences.CASES[case][1:]), sequences.INPUTS)


def coded(op, inputs, constants, **given):
    return node(op, inputs, constants, n="a", **given)


def stored(codes, zero):
    text = "g (float[n, 4] x) => (float[n, 6] y) { v = DequantizeLinear<axis = 0>(w, scale, zero)  y = MatMul(x, v) }"
    return graph(text, {"x": floats(3, 4)}, {"w": codes, "scale": np.float32([0.1, 0.2, 0.3, 0.4]), "zero": zero})


def batch_first(x):
    y, last = run_onnxruntime(recurrent("GRU", dynamic=True)[0], {"x": x.swapaxes(0, 1)}).values()
    return y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)


def added_to_zeros(at, x):
    y = np.zeros((5, 4), "f4")
    np.add.at(y, at[:, 0], x.reshape(len(at), 4))
    return y


def spectrogram(x):
    spectrum = np.fft.fft(np.lib.stride_tricks.sliding_window_view(x @ np.complex64([1, 1j]), 8, 1)[:, ::6])
    return np.stack([spectrum.real, spectrum.imag], -1)


def ranged(text, inputs, constants, least, most, **given):
    return graph(text, inputs, constants, shapes={"min_shapes": {"n": least}, "max_shapes": {"n": most}}, **given)


def on_jetson(model, inputs, **given):
    return Example(model, inputs, target=suppression.JETSON, **given)


def limit(name, **given):
    row = releases.ROWS[name]
    return Example(row.model, row.inputs, target=f"tensorrt:{row.last}", **given)


def known_fault(name, **given):
    case = FAULT_CASES[name]
    inputs = dict(wb.load(case.model(), **case.shapes).inputs)
    return Example(case.model(), inputs, target=case.target, **given)


def mixed(text, **given):
    model, inputs = mixed_floats.damaged(text)
    return Example(model, inputs, meaning=mixed_floats.damaged(text, np.float32)[0], tolerance=1e-2, **given)


def deformed():
    model, inputs = openmmlab.deform_conv()
    window = {"strides": [2, 1], "pads": [1, 0, 1, 0], "dilations": [1, 2], "group": 2, "offset_group": 2}
    standard = one_node("DeformConv", inputs, order=["x", "w", "offset"], opset=19, **window)
    standard.graph.initializer.extend(model.graph.initializer)
    # ONNX's evaluator multiplies what lies outside the image by 0, which makes NaN of an infinity.
    return Example(model, inputs, "offset", standard, left_out=("infinite", "NaN setting"))


def aligned(x, rois):
    feeds = {"x": x, "boxes": rois[:, 1:], "images": rois[:, 0].astype(np.int64)}
    settings = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "sampling_ratio": 2}
    return run_onnxruntime(one_node("RoiAlign", feeds, opset=16, **settings), feeds)["y0"]


def sampled(x, grid):
    feeds = {"x": x, "grid": grid}
    return run_onnxruntime(one_node("GridSample", feeds), feeds)["y0"]


def divided(x, y):
    if not y.all():
        raise ValueError("ONNX leaves a division by zero open.")
    return x // y


def left_over(x, y):
    return x - divided(x, y) * y


def gelu(x):
    return x * ((1 + erf(x / np.float32(2**0.5))) / 2)


def fast_gelu(x):
    return x * ((1 + np.tanh(np.float32(2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2)


X = {"x": floats(2, 4, 6)}
ROWS = {"x": floats(3, 4)}
VECTOR = {"x": floats(9)}
IMAGE = windows.X
WHOLE, TOKENS = ints([3, 4], [-5, 12], [7, 0]), {"x": fused.X}
CHANNELS, BIAS = {"scale": floats(4), "bias": floats(4, seed=1)}, fused.BIAS["bias"]
PAIR, YES = {"x": WHOLE, "y": WHOLE[::-1] + 1}, control.X | control.YES
UNSIGNED = {name: abs(x).astype("u8") for name, x in PAIR.items()}
HALVES = {"x": X["x"].astype("f2"), "y": X["x"][0].astype("f2")}
SMALL = {name: abs(floats(4, 6, seed=seed)) + 0.1 for seed, name in enumerate(arithmetic.CHANNELS)}
BOXES = np.random.default_rng(0).random((2, 12, 4), np.float32)
DETECTIONS = detection.detections()
A = quantized.A
A_SCALE = quantized.A_SCALE
Y_SCALE = quantized.Y_SCALE
B = quantized.B
B_SCALE = quantized.B_SCALE
codes = quantized.codes
CODED_TABLES = {name: codes("u1", *x.shape) for name, x in fused.EMBEDDINGS.items()}
PICTURES, DILATED = {"axes": (0, 2, 3)}, windows.DILATED
LONG = {"max_shapes": {"n0": 5000}}  # Too long to compare all pairs.
# Why an example leaves out a kind of input.
ORDERED = {"left_out": ("NaN",)}  # ONNX gives NaN no place in an order, and no integer.
RANGED = {"left_out": ("NaN", "infinite")}  # The scale comes from the range of the values.
SUMMED = {"left_out": ("extreme",)}  # What overflows or cancels depends on the order of the terms.
NOT_EMPTY = {"left_out": ("empty",)}  # Nothing has a mean or a maximum, or onnxruntime ends the process.
PLACED = {"left_out": ("NaN setting",)}  # A coordinate that is NaN lies nowhere, and onnxruntime reads some pixel.
GATED = {"left_out": ("empty", "NaN", "infinite", "extreme")}  # onnxruntime's gates turn NaN into numbers.
DATA_DEPENDENT = """k = Cast<to = 1>(i)  all = ReduceSum<keepdims = 0>(w)  reached = Add(all, k)
    more = Less(reached, nine)  next = Add(s, w)  row = Neg(next)"""

EXAMPLES = {
    "bitwise-as-arithmetic": [
        node("BitwiseXor", PAIR, n="x y"),
        node("BitwiseAnd", {"x": WHOLE}, {"mask": ints(0x0FF3)}),
        node("BitwiseOr", {name: x.astype("i2") for name, x in PAIR.items()}),
    ],
    "bitwise-not-as-subtraction": [node("BitwiseNot", {"x": WHOLE.astype(t)}) for t in ("u1", "i8")],
    "shift-as-arithmetic": [
        node("BitShift", {"x": abs(WHOLE).astype(t), "by": np.array([1, 7], t)}, direction=way, kept="by")
        for t in ("u1", "u8")
        for way in ("LEFT", "RIGHT")
    ],
    "bit-cast-as-arithmetic": [
        node("BitCast", VECTOR, to=6, opset=26, meaning=lambda x: x.view("i4")),
        node("BitCast", {"x": floats(9).view("i4")}, to=1, opset=26, meaning=lambda x: x.view("f4")),
    ],
    "inline-known-branch": [Example(flow.ranked(flow.squeeze_if(1), y=1), control.X, **ORDERED)],
    "condition-as-scalar": [
        Example(
            flow.ranked(control.branch("a = Neg(x)", "b = Exp(x)").replace("bool c", "bool[k] c")),
            control.X | {"c": np.array([True])},
        )
    ],
    "branch-on-tensors": [Example(flow.SEQUENCE_BRANCHES, YES)],
    # The sizes that are left out take the other branch, as the caveat says.
    "pin-else-branch": [Example(flow.ranked(flow.squeeze_if(0)), control.X, left_out=("NaN", "single"))],
    "pin-then-branch": [
        Example(flow.ranked(flow.squeeze_if(0), y=1), {"x": floats(1, 4)}, left_out=("NaN", "empty", "large"))
    ],
    "give-loop-condition": [looped('three, ""', control.COUNTED)],
    "keep-condition-name": [Example(flow.ranked(control.loop("three, c", control.COUNTED, inputs=", bool c")), YES)],
    "separate-loops": [
        graph(
            """g (float[n, 4] x) => (float[n, 4] y) <int64 two = {2}, bool yes = {1}> {
            t = Loop(two, yes, x) <body = a (int64 i, bool p, float[] r) => (bool q, float[] s) {
                q = Identity(p)  s = Neg(r) }>
            y = Loop(two, yes, x) <body = b (int64 j, bool c, float[] u) => (bool d, float[] v) {
                d = Identity(c)  v = Add(u, t) }> }""",
            ROWS,
        )
    ],
    "append-as-scan": [
        Example(
            flow.ranked(flow.APPENDING.format(start="SequenceConstruct(x, x)", count="m", position="")),
            control.X | {"m": np.array(2)},
            kept="m",
        )
    ],
    "trim-scan-outputs": [looped("three, yes", DATA_DEPENDENT, scan=True)],
    "count-iterations-first": [looped('"", yes', DATA_DEPENDENT, scan=True)],
    "unroll-loop": [
        looped("three, yes", flow.GROWING, scan=True, **NOT_EMPTY),
        looped("three, yes", flow.GROWING_UNTIL, **ORDERED),
    ],
    "slice-as-gather": [looped("three, yes", flow.WINDOW)],
    "gather-whole-windows": [
        Example(
            flow.ranked(control.loop("m, yes", flow.WINDOW, inputs=", int64 m")), control.X | {"m": np.array(2)}, "m"
        )
    ],
    "give-scan-state": [
        graph(
            """g (float[n, 4] x) => (float[n, 4] y) {
            y = Scan<num_scan_inputs = 1, body = b (float[4] row) => (float[4] out) { out = Neg(row) }>(x) }""",
            ROWS,
        )
    ],
    "scan-axes-from-front": [
        Example(
            flow.ranked(control.scan(", scan_input_axes = [-1], scan_output_axes = [-1]"), y=0, z=2),
            control.X,
            **NOT_EMPTY,
        )
    ],
    "scan-each-row": [Example(flow.BATCHED_SCAN, {"first": floats(2, 4), "x": floats(2, 3, 4)})],
    "unroll-scan": [
        graph(
            """g (float[3, n] x, float[2] first) => (float[?] y) { y = Scan(first, x) <num_scan_inputs = 1,
            body = b (float[] s, float[] e) => (float[] next) { next = Concat<axis = 0>(s, e) }> }""",
            ROWS | {"first": floats(2)},
            meaning=lambda x, first: np.concatenate([first, *x]),
        )
    ],
    "widen-types": [
        node("Mul", {name: x.astype("u4") for name, x in PAIR.items()}),
        *(node(op, UNSIGNED) for op in ("Max", "Less")),
        *(node(op, UNSIGNED, meaning=how) for op, how in (("Div", divided), ("Mod", left_over))),
        node("Sign", {"x": UNSIGNED["x"]}),
        node("ArgMin", {"x": UNSIGNED["x"]}, axis=1, meaning=lambda x: x.argmin(1, keepdims=True)),
        node("Abs", {"x": WHOLE.astype("i2")}),
        node("Sqrt", {"x": floats(5).astype(float)}),
    ],
    "narrow-doubles-near-pole": [node("Atanh", {"x": np.array([0.5, -0.25])})],
    "cast-in-wider-type": [
        graph("g (int64[n, 2] x) => (float[n, 2] y) { low = Cast<to = 5>(x)  y = Cast<to = 1>(low) }", {"x": WHOLE}),
        graph("g (float[n] x) => (float[n] y) { low = Cast<to = 17>(x)  y = Cast<to = 1>(low) }", VECTOR, opset=21),
        node("Cast", {"x": abs(WHOLE).astype("u8")}, to=1),
        node("Cast", {"x": floats(5).astype(float)}, to=9),
    ],
    "match-integer-types": [node("Add", {"x": WHOLE, "y": np.int32([1, 2])}, meaning=lambda x, y: x + y)],
    "bools-as-integers": [
        node(op, {"x": X["x"] > 0}, {"along": ints(0)}, opset=20) for op in ("ReduceMax", "ReduceMin")
    ],
    "compute-in-float32": [
        node(
            "ConvTranspose",
            {"x": floats(2, 1, 3, 3).astype(ml_dtypes.bfloat16)},
            {"w": np.full((1, 1, 1, 1), 0.5, ml_dtypes.bfloat16)},
            opset=22,
            meaning=lambda x: x / 2,
            n="",
        )
    ],
    "integer-matmul-as-sum": [node("MatMul", {"x": WHOLE, "y": WHOLE.T}, meaning=lambda x, y: x @ y)],
    "drop-unused-outputs": [
        graph(
            "g (float[n, 4] x) => (float[n, 4] y) { y, mean, inverse = LayerNormalization(x, scale) }",
            ROWS,
            CHANNELS,
            **SUMMED,
        )
    ],
    "expand-function": [node("CenterCropPad", X, {"shape": ints(3, 2, 8)})],
    "fold-parameters": [
        graph(
            "g (float[n, 4, 6] x) => (float[n] y) { axes = Range(a, b, a)  y = ReduceSum<keepdims = 0>(x, axes) }",
            X,
            {"a": np.array(1), "b": np.array(3)},
        )
    ],
    "fold-node": [graph("g (float[n] x) => (float[n] y) { d = Det(m)  y = Mul(x, d) }", VECTOR, {"m": floats(3, 3)})],
    "add-number-by-channel": [
        graph(
            "g (float[1, 2, n] x) => (float[1, 3, n] y) { c = Conv(x, w)  y = Sub(c, two) }",
            {"x": floats(1, 2, 5)},
            {"w": floats(3, 2, 1), "two": np.float32(2)},
        )
    ],
    "scatter-nd-into-zeros": [
        node(
            "ScatterND",
            {"at": ints([2], [0], [2])} | ROWS,
            {"shape": ints(5, 4)},
            n="at x",
            kept="at",
            meaning=added_to_zeros,
        )
    ],
    "unfuse-attention": [
        contrib(
            "Attention",
            TOKENS | {"mask": fused.FLAGS},
            fused.QKV,
            order=["x", "w", "b", "mask"],
            num_heads=3,
            n="x mask",
            axes=(0, 1),
            kept="mask",
        )
    ],
    "unfuse-quantized-attention": [
        contrib(
            "QAttention",
            {"x": codes("u1", 2, 5, 12)},
            {"w": codes("i1", 12, 36), "b": fused.QKV["b"], "x_scale": np.float32(0.004), "w_scale": np.float32(0.005)},
            num_heads=3,
            **NOT_EMPTY,
        )
    ],
    "unfuse-multi-head-attention": [
        contrib("MultiHeadAttention", TOKENS | {"k": fused.KEYS, "v": -fused.KEYS}, num_heads=3, n="x k v")
    ],
    "unfuse-grouped-attention": [
        contrib(
            "GroupQueryAttention",
            fused.decoding(2, 1, 5, [5, 5]),
            num_heads=4,
            kv_num_heads=2,
            outputs=3,
            n="q k v pk pv last",
            kept="last total",
            **NOT_EMPTY,
        )
    ],
    "unfuse-rotary-embedding": [
        contrib(
            "RotaryEmbedding",
            {"x": floats(2, 3, 32), "at": ints([0, 1, 2], [7, 5, 3])},
            fused.TABLES,
            n="x at",
            kept="at",
        )
    ],
    "unfuse-gelu": [contrib("BiasGelu", TOKENS, fused.BIAS)],
    "unfuse-fast-gelu": [contrib("FastGelu", TOKENS, fused.BIAS)],
    "unfuse-gemm-gelu": [
        contrib(
            "GemmFastGelu",
            TOKENS,
            fused.QKV,
            meaning=lambda x: fast_gelu(x @ fused.QKV["w"] + fused.QKV["b"]),
            **SUMMED,
        )
    ],
    "unfuse-quick-gelu": [contrib("QuickGelu", TOKENS)],
    "unfuse-gated-gelu": [
        contrib("BiasSplitGelu", TOKENS, fused.BIAS, meaning=lambda x: (x + BIAS)[..., :6] * gelu((x + BIAS)[..., 6:]))
    ],
    "unfuse-bias-add": [
        contrib(
            "BiasAdd",
            fused.SKIP,
            fused.BIAS,
            order=["x", "bias", "skip"],
            n="x skip",
            meaning=lambda x, skip: x + BIAS + skip,
        )
    ],
    "unfuse-matmul": [contrib("FusedMatMul", fused.MATRICES, alpha=0.5, transA=1, transB=1, n="a b")],
    "unfuse-gemm": [contrib("FusedGemm", {"x": fused.X[0]}, fused.QKV, activation="LeakyRelu", activation_alpha=0.3)],
    "unfuse-conv": [contrib("FusedConv", fused.IMAGE, fused.KERNEL, activation="Tanh", **PICTURES, **SUMMED)],
    "conv-with-channels-first": [
        contrib("NhwcConv", {"x": fused.PIXELS}, {"w": fused.X[0][:, None, None]}, meaning=lambda x: x @ fused.X[0].T)
    ],
    "unfuse-skip-layer-norm": [
        contrib("SkipLayerNormalization", fused.SKIP, fused.GAMMA | fused.BETA, n="x skip", **SUMMED)
    ],
    "unfuse-skip-rms-norm": [
        Example(
            fused.fused("SkipSimplifiedLayerNormalization", fused.SKIP, fused.GAMMA, outputs=("y", "", "inverse")),
            fused.SKIP,
        )
    ],
    "unfuse-rms-norm": [node("SimplifiedLayerNormalization", TOKENS, fused.GAMMA, outputs=2)],
    "unfuse-embedding": [
        contrib(
            "EmbedLayerNormalization",
            fused.IDS,
            fused.EMBEDDINGS,
            order=["tokens", "segments", *fused.EMBEDDINGS, "mask"],
            outputs=2,
            n="tokens segments mask",
            kept="mask",
        )
    ],
    "unfuse-quantized-embedding": [
        contrib(
            "QEmbedLayerNormalization",
            fused.IDS,
            CODED_TABLES | {"scale": np.float32(0.01), "zero": np.uint8(120)},
            order=["tokens", "segments", *CODED_TABLES, "mask", *["scale"] * 5, *["zero"] * 5],
            outputs=2,
            n="tokens segments mask",
            kept="mask",
        )
    ],
    "unfuse-group-norm": [
        contrib("GroupNorm", {"x": fused.PIXELS}, fused.GAMMA | fused.BETA, meaning=fused.group_norm, **fused.GROUPS)
    ],
    "non-zero-as-scatter": [
        *(node("NonZero", {"x": x}, axes=(0, 1)) for x in (floats(3, 4).round(), WHOLE)),
        Example(masks.masked("changed = Sqrt(rows)"), masks.INPUTS[0]),
    ],
    "compress-as-gather": [node("Compress", ROWS | {"keep": floats(3) > 0}, n="x keep", axis=0)],
    "range-by-count": [
        node("Range", {"start": np.array(0.5, "f4")}, {"limit": np.float32(6), "step": np.float32(0.7)})
    ],
    "unique-by-comparison": [
        node("Unique", {"x": floats(9).round()}, outputs=4, **ORDERED),
        node("Unique", {"x": WHOLE}, outputs=4, axis=0, sorted=0),
        replace(node("Unique", {"x": floats(9).round()}, outputs=4, **ORDERED), shapes=LONG),
    ],
    "state-triangle": [node("Trilu", X, axes=(0, 1, 2))],
    "reorder-depth": [
        node(
            "SpaceToDepth",
            {"x": floats(2, 3, 2, 2)},
            blocksize=2,
            mode="CRD",
            opset=28,
            meaning=lambda x: x.reshape(len(x), 12, 1, 1),
        )
    ],
    "write-out-normalization": [
        node(
            "MeanVarianceNormalization",
            {"x": floats(2, 3, 2, 2)},
            epsilon=0.5,
            opset=29,
            meaning=lambda x: (x - x.mean((0, 2, 3), keepdims=True)) / (x.std((0, 2, 3), keepdims=True) + 0.5),
        )
    ],
    "write-out-norm": [node("GlobalLpPool", IMAGE, p=p, **PICTURES) for p in (1, 3)],
    "normalize-by-batch-statistics": [
        node("BatchNormalization", {"x": arithmetic.X}, arithmetic.CHANNELS, outputs=3, training_mode=1, **NOT_EMPTY)
    ],
    "normalize-each-position": [node("BatchNormalization", X, SMALL, opset=7, spatial=0)],
    "lrn-by-windows": [node("LRN", IMAGE, size=17, alpha=0.3, **PICTURES)],
    "log1p-by-log": [node("Log1p", VECTOR, opset=29, meaning=lambda x: np.log1p(x))],
    "expm1-by-exp": [node("Expm1", VECTOR, opset=29, meaning=lambda x: np.expm1(x))],
    "cumulative-product-in-loop": [
        node("CumProd", X, {"axis": np.array(axis)}, opset=26, exclusive=back, reverse=back)
        for axis, back in ((0, 0), (2, 1))
    ],
    "cumulative-product-by-doubling": [node("CumProd", X, {"axis": np.array(axis)}, opset=26) for axis in (0, 2)],
    "top-k-in-rounds": [node("TopK", {"x": floats(4000)}, {"k": ints(3900)}, outputs=2, **ORDERED)],
    "determinant-by-elimination": [node("Det", {"x": floats(4, 3, 3)})],
    "inverse-by-elimination": [
        # For a singular matrix, onnxruntime gives some mix of NaN and infinities.
        contrib("Inverse", {"x": floats(4, 3, 3)}, tolerance=1e-3, left_out=("tied",))
    ],
    "vector-as-row": [node("Softmax", VECTOR), node("ArgMin", VECTOR, select_last_index=1, **ORDERED)],
    "scalar-as-vector": [node("ReduceSumSquare", {"x": np.array(3, "f4")})],
    "reduce-integers-as-floats": [node("ReduceL2", {"x": WHOLE}, {"along": ints(1)})],
    "group-with-spatial-axis": [node("GroupNormalization", ROWS, CHANNELS, num_groups=2, opset=21)],
    "one-group-as-layer-norm": [node("GroupNormalization", X, CHANNELS, num_groups=1, opset=21, axes=(0, 1))],
    "multiply-vector-as-row": [node("MatMul", {"v": floats(4)} | X, axes=(0, 2))],
    "gemm-as-matmul": [node("Gemm", X | {"y": floats(6, 2)}, opset=29, alpha=0.5, meaning=lambda x, y: x @ y / 2)],
    "name-einsum-axes": [node("Einsum", ROWS, equation="aB->Ba")],
    "integer-einsum-as-sum": [
        node("Einsum", PAIR, equation=equation, meaning=lambda x, y, equation=equation: np.einsum(equation, x, y))
        for equation in ("ij,kj->ik", "ij,ij->", "...j,...j")
    ],
    "multiply-integers-as-floats": [node("Einsum", PAIR, equation="ij,kj->ik")],
    "name-slice-axes": [node("Slice", X, {"starts": ints(1), "ends": ints(2)})],
    "crop-before-padding": [
        node(
            "Pad", VECTOR, {"pads": ints(-1, 2)}, mode="wrap", opset=19, meaning=lambda x: np.pad(x[1:], (0, 2), "wrap")
        )
    ],
    "flatten-for-hardmax": [node("Hardmax", X, opset=11, **ORDERED)],
    "relu-as-max": [node("Relu", {"x": WHOLE.astype("i4")})],
    "clip-one-side": [
        node("Clip", {"x": floats(9).astype(ml_dtypes.bfloat16)}, {"low": np.array(0.5, ml_dtypes.bfloat16)})
    ],
    "mean-as-sum": [node("Mean", HALVES, tolerance=2e-3)],
    "mod-by-fmod": [node("Mod", X | {"y": floats(6)}, opset=28, meaning=lambda x, y: x % y)],
    "move-bools-as-floats": [node("DepthToSpace", {"x": floats(2, 4, 1, 3) > 0}, blocksize=2)],
    "eye-by-comparison": [node("EyeLike", ROWS, k=1, axes=(0, 1))],
    "window-as-cosines": [
        graph(
            "g (float[n] x) => (float16[n] y) { size = Size(x)  y = HannWindow<output_datatype = 10>(size) }",
            VECTOR,
            meaning=lambda x: np.hanning(len(x) + 1)[:-1],
            tolerance=2e-3,
        )
    ],
    "quantize-to-int8": [Example(*quantized.round_trip(np.uint8(128)), **ORDERED)],
    "dequantize-from-int8": [Example(*quantized.round_trip(np.uint8(128)), **ORDERED)],
    "recentre-weights": [stored(codes("u1", 4, 6) // 2 + 20, np.uint8([70, 80, 90, 100]))],
    "dequantize-constant": [stored(codes("i4", 4, 6) * 1000, np.zeros(4, "i4"))],
    "dequantize-in-floats": [coded("DequantizeLinear", A, A_SCALE)],
    "quantize-in-floats": [node("QuantizeLinear", X, A_SCALE)],
    "quantize-dynamically-in-floats": [node("DynamicQuantizeLinear", X, outputs=3, **RANGED)],
    "standard-quantization": [contrib("DequantizeLinear", A, A_SCALE, n="a")],
    "qlinear-conv-as-qdq": [coded("QLinearConv", quantized.IMAGE, A_SCALE | quantized.KERNEL | B_SCALE | Y_SCALE)],
    "qlinear-matmul-as-qdq": [coded("QLinearMatMul", A, A_SCALE | B | B_SCALE | Y_SCALE)],
    "qgemm-as-qdq": [contrib("QGemm", {"a": A["a"][0]}, A_SCALE | B | B_SCALE, n="a", alpha=0.5)],
    "qlinear-operator-as-qdq": [contrib("QLinearLeakyRelu", A, A_SCALE | Y_SCALE, n="a", alpha=0.31)],
    "integer-matmul-in-floats": [coded("MatMulInteger", A, B | {"a_zero": np.uint8(9)})],
    "integer-conv-in-floats": [coded("ConvInteger", quantized.IMAGE, {"b": codes("u1", 2, 4, 2, 2)})],
    "scaled-integer-matmul-in-floats": [
        contrib("MatMulIntegerToFloat", A, B | {"a_scale": np.float32(0.1), "b_scale": B_SCALE["b_scale"]}, n="a")
    ],
    "dynamic-matmul-in-floats": [contrib("DynamicQuantizeMatMul", {"x": floats(3, 8)}, B | B_SCALE, **RANGED)],
    "dynamic-lstm-in-floats": [Example(*quantized.dynamic_lstm(), **RANGED, tolerance=0.1)],
    "packed-matmul-as-dq": [
        contrib(
            "MatMulNBits",
            {"x": floats(3, 128)},
            {"b": codes("u1", 8, 2, 32), "scales": abs(floats(16)) / 9},
            K=128,
            N=8,
            block_size=64,
        )
    ],
    "gather-dequantized": [
        contrib(
            "GatherBlockQuantized",
            {"x": ints(0, 4, -2)},
            {"table": (codes("i1", 5, 32) // 8).astype(ml_dtypes.int4), "scales": abs(floats(5, 2))},
            order=["table", "x", "scales"],
            block_size=16,
            kept="x",
        )
    ],
    "merge-axes": [
        graph(
            """g (float[4, n] x) => (float[n, 4] y) { high = Unsqueeze(x, added)  turned = Transpose(high)
            y = Squeeze(turned, added) }""",
            {"x": floats(4, 3)},
            {"added": np.arange(1, 8)},
        ),
        graph(
            """g (float[n, 4, 6] x) => (float[4, n, 6] y) { high = Unsqueeze(x, added)  sum = Add(high, high)
            turned = Transpose<perm = [1, 0, 2, 3, 4, 5, 6, 7, 8]>(sum)  y = Squeeze(turned, added) }""",
            X,
            {"added": np.arange(3, 9)},
        ),
        graph(
            """g (float[n, 4] x) => (float[3, 4] y) { high = Expand(x, shape)  y = Squeeze(high, added) }""",
            ROWS,
            {"shape": ints(*[1] * 7, 3, 4), "added": np.arange(7)},
        ),
    ],
    "sequence-axis-first": [Example(*recurrent("GRU", layout=1), meaning=batch_first)],
    "state-hidden-size": [
        Example(
            *recurrent("GRU", hidden_size=None, dynamic=True), meaning=recurrent("GRU", dynamic=True)[0], **NOT_EMPTY
        )
    ],
    "split-directions": [
        Example(
            *recurrent(
                "GRU",
                given="bh",
                dynamic=True,
                direction="bidirectional",
                activations=["Sigmoid", "Softsign", "Sigmoid", "Tanh"],
            ),
            **GATED,
        )
    ],
    "uncouple-gates": [
        Example(*recurrent("LSTM", given="bhc", dynamic=True, input_forget=1), left_out=("empty", "NaN", "infinite"))
    ],
    "roi-align-by-gathering": [
        node(
            "RoiAlign",
            IMAGE | {"boxes": np.float32([[0, 0, 6, 8], [1.3, 2.1, 3.9, 4.4]]), "image": ints(1, 0)},
            n="boxes image",
            kept="boxes image",
            output_height=3,
            sampling_ratio=ratio,
        )
        for ratio in (0, 2)
    ],
    "resize-by-gathering": [
        # onnxruntime multiplies neighbours that have no weight too, so that inf and NaN spread there.
        node(
            "Resize",
            IMAGE,
            windows.SCALES,
            mode="linear",
            antialias=1,
            **windows.BY_SCALES,
            **PICTURES,
            left_out=("extreme", "infinite", "NaN"),
        )
    ],
    "freeze-resize-scales": [node("Resize", IMAGE | windows.SCALES, kept="scales", **windows.BY_SCALES)],
    "combine-scattered-rows": [
        node(
            "ScatterND",
            ROWS | {"at": ints([1], [-2], [0]), "new": floats(3, 4, seed=1)},
            n="at new",
            reduction=how,
            left_out=("NaN",) if how == "max" else (),
        )
        for how in ("add", "mul", "max")
    ]
    + [
        replace(
            node("ScatterND", ROWS | {"at": ints([1], [-2], [0]), "new": ROWS["x"]}, n="x at new", reduction="add"),
            shapes=LONG,
        )
    ],
    "index-for-scatter-plugin": [
        replace(
            node("ScatterElements", ROWS | {"at": at, "new": floats(*at.shape)}, n="at new", reduction="add"),
            target="classic",
        )
        for at in (ints([1, -2], [0, 1]), -np.ones((2, ROWS["x"].shape[1]), np.int64))
    ],
    "combine-scattered-elements": [
        node(
            "ScatterElements",
            ROWS | {"at": ints([1, -2], [0, 1]), "new": floats(2, 2)},
            n="at new",
            reduction=how,
            left_out=("NaN",) if how == "min" else (),
        )
        for how in ("add", "min")
    ],
    "cache-update-as-scatter": [
        node(
            "TensorScatter",
            X | {"new": floats(2, 2, 6, seed=1), "at": ints(3, 1)},
            n="x new at",
            kept="at",
            mode="circular",
            opset=24,
        )
    ],
    "unpool-as-scatter": [
        node(
            "MaxUnpool", {"x": floats(1, 1, 3), "at": ints([[0, 3, 4]])}, n="", kept="at", kernel_shape=[2], strides=[2]
        )
    ],
    "sequence-as-tensors": [sequence("pick")],
    "split-sequence": [sequence("uneven"), sequence("columns")],
    "pick-from-sequence": [sequence(case) for case in ("pick-at-run-time", "pick-a-row", "pick-the-short-chunk")],
    "sequence-length": [sequence("length")],
    "insert-in-sequence": [sequence("insert"), sequence("append-a-row")],
    "erase-from-sequence": [sequence("erase"), sequence("erase-a-row")],
    "join-sequence": [sequence(case) for case in ("stack", "stack-rows", "join-chunks")],
    "map-sequence": [replace(sequence(case), **ORDERED) for case in ("map", "map-rows")],
    "pass-structure-on": [sequence("identity")],
    "optional-as-content": [sequence("optional")],
    "settle-optional": [sequence("empty-optional")],
    "unwrap-optional": [sequence("optional-sequence")],
    "dft-as-matmul": [node("DFT", {"x": floats(2, 6, 2)}, axes=(0, 1), inverse=1, tolerance=1e-3)],
    "stft-as-matmul": [
        node(
            "STFT",
            {"x": floats(2, 40, 2)},
            {"step": np.array(6), "length": np.array(8)},
            order=["x", "step", "", "length"],
            onesided=0,
            axes=(0, 1),
            meaning=spectrogram,
            **SUMMED,
        )
    ],
    "suppression-as-loop": [
        node(
            "NonMaxSuppression",
            {"boxes": BOXES, "scores": floats(2, 3, 12)},
            {"most": ints(12), "overlap": np.float32([0.2])},
            n="boxes scores",
            **ORDERED,
        )
    ],
    "ceil-mode-as-padding": [
        node(
            op,
            {"x": floats(1, 2, 5, 6)},
            opset=22,
            kernel_shape=[2, 3],
            strides=[2, 2],
            pads=[1, 0, 1, 0],
            ceil_mode=1,
            **more,
        )
        # For a window of -inf, onnxruntime gives the lowest finite float.
        for op, more in (("MaxPool", {"left_out": ("NaN", "infinite")}), ("AveragePool", {"count_include_pad": 1}))
    ],
    "unpack-bnb4-weights": [Example(*bitsandbytes.matmul_bnb4())],
    "match-float-types": [mixed("y = Add(x, k)")],
    "match-branch-floats": [mixed(mixed_floats.BRANCHES)],
    "match-state-floats": [mixed(mixed_floats.LOOP, **SUMMED)],
    "mmcv-deform-conv": [deformed()],
    "mmcv-roi-align": [Example(*openmmlab.roi_align(aligned=1, sampling_ratio=2), "rois", aligned)],
    "mmcv-grid-sampler": [Example(*openmmlab.grid_sampler(), "grid", sampled, **PLACED)],
    "nms-plugin-as-loop": [
        Example(
            detection.plugin_node("EfficientNMS_TRT", DETECTIONS, dynamic=detection.DYNAMIC, **detection.EFFICIENT),
            DETECTIONS,
            "boxes",
            lambda **given: detection.expected(**given)[:4],
            left_out=("infinite", "extreme"),  # Such scores tie, and the plugin leaves their order open.
        )
    ],
    "drop-tile-of-scalar": [node("Tile", {"x": floats(1).reshape(())}, {"repeats": ints()}, n="")],
    "free-frozen-size": [
        ranged(
            "g (float[n, 4] x) => (float[n, 2, 2] y) { y = Reshape(x, sizes) }",
            *(ROWS, {"sizes": ints(3, 2, 2)}, 1, 130),
            meaning=lambda x: x.reshape(len(x), 2, 2),
        )
    ],
    "settle-squeeze-by-range": [
        ranged(
            "g (float[n, 4] x) => (float[4] y) { y = Squeeze(x) }",
            *({"x": floats(1, 4)}, {}, 1, 1),
            left_out=("empty", "large"),  # Outside the range, as in the next one.
        )
    ],
    "settle-branch-by-range": [
        ranged(
            """g (float[n, 4] x) => (float[] y) { rows = Shape<end = 1>(x)  c = Equal(rows, one)
                y = If(c) <then_branch = a () => (p) { p = Squeeze(x, first) },
                           else_branch = b () => (q) { q = Neg(x) }> }""",
            *(ROWS, {"one": ints(1), "first": ints(0)}, 2, 130),
            left_out=("single",),
        )
    ],
    "lift-lp-pool": [node("LpPool", X, kernel_shape=[3], strides=[2])],
    "explicit-transposed-pads": [
        node("ConvTranspose", IMAGE, {"w": floats(4, 2, 3, 3)}, strides=[2, 2], output_shape=[18, 14])
    ],
    "max-pool-by-gathering": [node("MaxPool", IMAGE, outputs=2, pads=[1, 0, 0, 2], **DILATED, **PICTURES, **ORDERED)],
    "average-pool-by-gathering": [node("AveragePool", IMAGE, pads=[1, 1, 0, 2], **DILATED, **PICTURES)],
    "average-pool-as-onnxruntime": [
        node("AveragePool", IMAGE, strides=[2, 3], ceil_mode=1, count_include_pad=1, **DILATED)
    ],
    "lp-pool-by-gathering": [node("LpPool", IMAGE, p=3, **DILATED, **PICTURES)],
    "fold-by-gathering": [node("Col2Im", {"x": floats(2, 18, 20)}, {"image": ints(5, 7), "block": ints(2, 3)})],
    "transposed-conv-by-folding": [
        node("ConvTranspose", IMAGE, {"w": floats(4, 3, 2, 3)}, strides=[2, 3], dilations=[3, 2])
    ],
    "dilate-kernel": [node("ConvTranspose", IMAGE, {"w": floats(4, 3, 2, 3)}, strides=[2, 3], dilations=[3, 2])],
    "deform-by-grid-sample": [
        node(
            "DeformConv",
            {"x": floats(1, 1, 3, 3), "shifts": floats(1, 8, 2, 2)},
            {"w": floats(1, 1, 2, 2)},
            order=["x", "w", "shifts"],
            n="x shifts",
            opset=19,
            kept="shifts",
            **PLACED,
        )
    ],
    "drop-default-attributes": [limit("the reduction none"), limit("GridSample, linear", kept="grid", **PLACED)],
    "axes-as-attribute": [limit("axes as an input"), limit("noop_with_empty_axes")],
    "state-split-sizes": [limit("num_outputs")],
    "slice-whole-shape": [limit("Shape")],
    "pad-every-axis": [limit("Pad's axes")],
    "resize-every-axis": [limit("Resize's axes with scales")],
    "cubic-as-bicubic": [limit("GridSample, cubic", kept="grid", **PLACED)],
    "plain-int8-quantization": [limit("no axis"), limit("no zero point"), limit("int4")],
    "state-quantization-axis": [limit("no axis for fp8")],
    "drop-empty-names": [limit("no name for Gemm's C")],
    "state-kernel-shape": [limit("no kernel_shape")],
    "state-sampling-ratio": [limit("no sampling_ratio")],
    "state-first-states": [limit("RNN with no first state", tolerance=1e-2)],
    "state-random-shape": [limit("noise like a stored tensor")],
    "drop-output-dtype": [limit("output_dtype")],
    "raise-quantization-opset": [
        Example(releases.UNDER_OLD_OPSET, releases.BLOCKED.inputs, meaning=releases.BLOCKED.model)
    ],
    "one-hot-by-comparison": [limit("OneHot that decides a shape")],
    "scatter-sizes-plainly": [
        limit("ScatterND that decides a shape"),
        limit("ScatterElements that decides a shape", kept="at"),
    ],
    "constant-as-tensor": [limit("value_int"), limit("value_ints")],
    "list-branch-results": [limit("results out of order")],
    "separate-branch-results": [limit("three results of an If")],
    "iteration-number-as-scalar": [limit("an iteration number")],
    "iteration-number-as-state": [Example(old_parsers.endless_loop('""'), releases.X)],
    "crop-by-slicing": [limit("negative pads")],
    "range-of-scalars": [limit("Range of lists on 10.1")],
    "gather-sizes-plainly": [limit("GatherND that decides a shape")],
    "accept-nms-limit": [limit("many boxes", kept="boxes scores")],
    "state-score-threshold": [
        on_jetson(suppression.plain(1, ""), suppression.scene(40, images=[2], classes=[1]), **ORDERED)
    ],
    "suppress-class-by-class": [
        on_jetson(suppression.plain(3), suppression.scene(40, images=[2], classes=[3]), kept="boxes")
    ],
    "suppress-among-best": [on_jetson(suppression.masked(5100, most=30), suppression.scene(5100), kept="boxes")],
    "limit-suppression-to-rows-read": [
        Example(suppression.masked(40, ending=suppression.FIRST_ROWS), suppression.scene(40), kept="boxes")
    ],
    "write-out-log-softmax": [node("LogSoftmax", X, axes=(0, 2))],
    "fmod-by-long-division": [node("Mod", X | {"y": floats(6)}, fmod=1)],
    "whole-powers-as-integers": [node("Pow", {"x": WHOLE}, {"y": np.float32(2)}, meaning=lambda x: x * x)],
    "add-in-halves": [node("Sub", {"x": WHOLE}, {"y": np.array(np.iinfo(WHOLE.dtype).min, WHOLE.dtype)})],
    "write-out-cell": [
        Example(*recurrent("LSTM", given="bhc", dynamic=True, clip=0.4), left_out=("empty", "NaN", "infinite"))
    ],
    "state-resize-rounding": [node("Resize", IMAGE, {"scales": np.float32([1, 1, 1.5, 0.6])}, opset=10)],
    "store-resize-scales": [
        Example(misread.computed_resize("Resize(x, , scales)", 13, "4"), {"x": floats(1, 2, 4, 6)})
    ],
    "resize-to-computed-sizes": [
        Example(misread.computed_resize("Resize(x, , scales)", 13, new=(8, 12)), {"x": floats(1, 2, 4, 6)})
    ],
    "write-out-layer-norm": [limit("LayerNormalization", **SUMMED)],
    "write-out-instance-norm": [limit("InstanceNormalization")],
    "group-norm-as-instance-norm": [limit("GroupNormalization")],
    "clip-in-two-steps": [known_fault("bounded-relu-after-a-product")],
    "product-with-float-weights": [known_fault("int8-product-before-a-relu", left_out=("NaN",))],
    "quantize-float-weights": [known_fault("int8-convs-of-one-input", left_out=("NaN",))],
    "gather-from-floats": [known_fault("rows-of-a-quantized-table")],
    "conv-with-float-weights": [known_fault("int8-depthwise-conv-before-add", left_out=("NaN",))],
    "keep-nan": [known_fault("clip-before-a-test-for-nan"), known_fault("min-before-a-test-for-nan")],
    "mod-by-division": [known_fault("remainder-of-integers-from-outside")],
    "multiply-before-moving": [
        known_fault("dot-product-of-two-projections"),
        known_fault("integers-multiplied-between-transposes"),
    ],
    "dequantize-in-float32": [known_fault("quantized-product-with-fp16-scales", left_out=("NaN",), tolerance=1e-2)],
    "multiply-by-a-copy": [known_fault("matrix-times-itself")],
    "or-as-max": [known_fault("or-with-a-constant-beside-a-cast")],
    "patches-as-matmul": [known_fault("conv-of-patches-of-14")],
    "restore-layer-norm": [known_fault("layer-norm-written-out-in-fp16")],
    "sample-image-by-gathering": [known_fault("deformable-attention", kept="grid", left_out=("NaN setting",))],
    "scale-queries-only": [known_fault("attention-scaled-twice")],
    "split-by-gathering": [known_fault("conv-of-tokens-that-is-split")],
    "sum-a-padded-copy": [known_fault("two-cumulative-sums")],
    "widen-vector-product": [known_fault("two-vector-products")],
    "write-out-gelu": [replace(contrib("Gelu", {"x": floats(3, 4)}), target="tensorrt:8.6")],
    "cast-like-as-cast": [limit("CastLike")],
    "cast-uint8-through-floats": [limit("uint8 to an integer")],
    "infinity-by-comparison": [limit("IsInf"), limit("IsInf of one sign")],
    "hardmax-by-comparison": [limit("Hardmax", **ORDERED), limit("Hardmax of opset 11", **ORDERED)],
    "write-out-log-sum-exp": [limit("ReduceLogSumExp")],
    "power-without-integers": [
        limit("an integer exponent"),
        limit("an integer base"),
        limit("integers to many powers", **SUMMED),
    ],
    "sign-by-clamping": [limit("Sign of integers")],
    "rank-integers-as-floats": [limit("TopK of integers"), limit("ArgMax of integers")],
    "triangle-by-mask": [limit("Trilu of rank 4")],
    "reverse-by-gathering": [limit("ReverseSequence", kept="lengths")],
    "wrap-by-gathering": [limit("wrap")],
    "einsum-in-pairs": [
        *map(limit, ("an ellipsis", "a diagonal", "broadcasting in Einsum")),
        replace(node("Einsum", ROWS | {"y": floats(3, 4, seed=1)}, equation="...j,...j"), target="tensorrt:8.6"),
    ],
    "sample-volume-by-gathering": [limit("a volume, linear, zeros", kept="grid", left_out=("extreme", "NaN setting"))],
}

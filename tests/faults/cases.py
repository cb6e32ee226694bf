"""A small model for each known fault, and an edit of it that must not match."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from tests.graphs import parsed
from tests.oracles import floats, ints

FP8 = ml_dtypes.float8_e4m3fn


@dataclass
class Case:
    target: str
    text: str
    """The graph. The node that gives `at` is the one at fault."""
    miss: tuple[str, str]
    """A part of the text, and what takes its place in the near miss."""
    constants: dict = field(default_factory=dict)
    opset: int = 17
    shapes: dict = field(default_factory=dict)
    """The range, as arguments of `load`."""
    tolerance: float = 1e-4
    runnable: tuple[str, str] = ("", "")
    """The edit that makes a model which onnxruntime can run, where it can't run this one."""

    def model(self, *, missed=False):
        assert self.miss[0] in self.text
        return self._parsed(self.text.replace(*self.miss) if missed else self.text)

    def reference(self):
        return self._parsed(self.text.replace(*self.runnable))

    def _parsed(self, text):
        return parsed(f"g {text}", opset=self.opset, constants=self.constants)


def weights(*shape, seed=1):
    return floats(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


def halves(*shape, seed=1):
    return weights(*shape, seed=seed).astype(np.float16)


def quantized(target, shape, kernel, body, miss, *, codes=np.int8, axis=0, **constants):
    """`body` reads the dequantized input `a`, and the weights `w` with a scale for each channel or `v` with one."""
    text = f"""(float{list(shape)} x) => (float[?, ?, ?, ?] y) {{
        q = QuantizeLinear(x, step, zero)  a = DequantizeLinear(q, step, zero)
        w = DequantizeLinear<axis = {axis}>(codes, steps, zeros)  v = DequantizeLinear(codes, step, zero)  {body} }}"""
    constants |= {
        "codes": (floats(*kernel) * 9).astype(codes),
        "step": np.float32(0.05),
        "zero": np.zeros((), codes),
        "steps": np.linspace(0.01, 0.02, kernel[axis], dtype=np.float32),
        "zeros": np.zeros(kernel[axis], codes),
    }
    return Case(target, text, miss, constants, opset=17 if codes == np.int8 else 19)


def depthwise(target, rest, miss):
    body = f"at = Conv<group = 8, kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(a, w)  {rest}"
    return quantized(target, (1, 8, 6, 6), (8, 1, 3, 3), body, miss)


def masked_attention(target, queries, keys, size, miss):
    text = f"""(float16[1, 2, {queries}, {size}] q, float16[1, 2, {keys}, {size}] k, float16[1, 2, {keys}, {size}] v,
    float16[1, 1, {queries}, {keys}] mask) => (float16[1, 2, ?, ?] at) {{ at = Attention(q, k, v, mask) }}"""
    return Case(target, text, miss, opset=23, tolerance=2e-2)


ATTENTION = {
    "masked-attention-with-heads-of-128": masked_attention("tensorrt:11.0", 3, 5, 128, ("128", "64")),
    "masked-attention-of-one-query": masked_attention("tensorrt:11.2", 1, 512, 16, ("512", "64")),
    "deformable-attention-in-bf16": Case(
        "tensorrt:11.2:sm120",
        """(bfloat16[1, 3, 8] x, bfloat16[8, 8] other, bfloat16[1, 3, 2, 4] points) => (bfloat16[1, 3, 2, 1] y) {
        all = MatMul(x, w)  split = Reshape(all, heads)  at = Softmax(split)  weighed = Mul(points, at)
        y = ReduceSum(weighed, last) }""",
        ("MatMul(x, w)", "MatMul(x, other)"),
        {"w": weights(8, 8).astype(ml_dtypes.bfloat16), "heads": ints(1, 3, 2, 4), "last": ints(-1)},
    ),
    "packed-heads-that-are-rotated": Case(
        "jetpack:6.2",
        """(float16[1, 4, 8] x, float16[1, 2, 4, 4] other) => (float16[1, 2, 4, 4] y) { all = MatMul(x, w)
        packed = Reshape(all, heads)  t = Transpose<perm = [2, 0, 3, 1, 4]>(packed)  q = Gather(t, zero)
        k = Gather(t, one)  n = Neg(k)  a = Mul(k, cos)  b = Mul(n, sin)  rotated = Add(a, b)
        keys = Transpose<perm = [0, 1, 3, 2]>(rotated)  at = MatMul(q, keys)  y = Softmax(at) }""",
        ("Gather(t, one)", "Relu(other)"),
        {
            "w": halves(8, 24),
            "heads": ints(1, 4, 3, 2, 4),
            "zero": np.int64(0),
            "one": np.int64(1),
            "cos": halves(4, 4),
            "sin": halves(4, 4, seed=2),
        },
    ),
    "half-attention-beside-a-depthwise-conv": Case(
        "tensorrt:10.13:sm110",
        """(float16[1, 4, 9] v, float16[1, 9, 9] scores) => (float16[1, 4, 3, 3] at) { p = Softmax(scores)
        mixed = MatMul(v, p)  a = Reshape(mixed, square)  image = Reshape(v, square)  b = Conv<group = 4>(image, w)
        at = Add(a, b) }""",
        ("Softmax", "Relu"),
        {"square": ints(1, 4, 3, 3), "w": halves(4, 1, 1, 1)},
    ),
    "attention-scaled-twice": Case(
        "tensorrt:10.7",
        """(float[2, 5, 8] x) => (float[2, 5, 8] y) { all = MatMul(x, w)  q, k, v = Split<axis = 2>(all)
        t = Transpose<perm = [0, 2, 1]>(k)  a = Mul(q, root)  b = Mul(t, root)
        at = MatMul(a, b)  p = Softmax(at)  y = MatMul(p, v) }""",
        ("MatMul(a, b)", "MatMul(a, t)"),
        {"w": weights(8, 24), "root": np.float32([0.6])},
    ),
    "long-causal-attention": Case(
        "tensorrt:10.16",
        """(float16[1, 1, 512, 16] q, float16[1, 1, 512, 16] k, float16[1, 1, 512, 16] v) => (float16[1, 1, ?, 16] at) {
        at = Attention<is_causal = 1>(q, k, v) }""",
        ("512", "511"),
        opset=23,
        tolerance=2e-2,
    ),
    "attention-on-a-transposed-input": Case(
        "tensorrt:11.2",
        """(float16[4, 2, 16] q, float16[2, 16, 4] k, float16[2, 4, 16] v) => (float16[2, 4, 16] y) {
        t = Transpose<perm = [1, 0, 2]>(q)  at = MatMul(t, k)  p = Softmax(at)  y = MatMul(p, v) }""",
        ("t = Transpose<perm = [1, 0, 2]>(q)", "r = Relu(q)  t = Transpose<perm = [1, 0, 2]>(r)"),
        tolerance=2e-2,
    ),
    "half-attention-over-many-patches": Case(
        "tensorrt:10.16:sm120",
        """(float16[1, 4, 8] q, float16[1, 8, 576] k, float16[1, 576, 8] v) => (float16[1, 4, 8] y) {
        n = Neg(q)  a = Mul(q, cos)  b = Mul(n, sin)  rotated = Add(a, b)
        at = MatMul(rotated, k)  p = Softmax(at)  y = MatMul(p, v) }""",
        ("576", "197"),
        {"cos": halves(4, 8), "sin": halves(4, 8, seed=2)},
        tolerance=2e-2,
    ),
    "attention-with-unrotated-first-tokens": Case(
        "jetpack:6.2",
        """(float[1, 2, 1, 8] first, float[1, 2, 4, 8] q, float[1, 2, 8, 5] k) => (float[1, 2, ?, 5] y) {
        n = Neg(q)  a = Mul(q, cos)  b = Mul(n, sin)  rotated = Add(a, b)  all = Concat<axis = -2>(first, rotated)
        at = MatMul(all, k)  y = Softmax(at) }""",
        ("MatMul(all, k)", "MatMul(rotated, k)"),
        {"cos": floats(4, 8), "sin": floats(4, 8, seed=1)},
    ),
    "shrunken-keys-in-a-batch": Case(
        "tensorrt:10.11",
        """(float[2, 16, 8] x) => (float[?, 16, 8] q, float[?, 8, 2, 2] at) { q = MatMul(x, w)
        t = Transpose<perm = [0, 2, 1]>(x)  image = Reshape(t, square)  at = Conv<strides = [2, 2]>(image, kernel) }""",
        ("float[2, 16", "float[1, 16"),
        {"w": weights(8, 8), "square": ints(-1, 8, 4, 4), "kernel": weights(8, 8, 2, 2)},
    ),
    "scores-shifted-for-relative-positions": Case(
        "tensorrt:10.14:sm120",
        """(float[1, 2, 3, 8] q, float[1, 2, 8, 5] p) => (float[1, 2, ?, 3] y) { s = MatMul(q, p)  at = Pad(s, pads)
        r = Reshape(at, turned)  y = Slice(r, one, end, axis) }""",
        ("Slice(r, one, end, axis)", "Relu(r)"),
        {
            "pads": ints(0, 0, 0, 1, 0, 0, 0, 0),
            "turned": ints(1, 2, -1, 3),
            "one": ints(1),
            "end": ints(99),
            "axis": ints(2),
        },
    ),
}

PRODUCTS = {
    "bounded-relu-after-a-product": Case(
        "tensorrt:10.12",
        "(float[4, 8] x) => (float[?, 6] at) { h = MatMul(x, w)  b = Add(h, bias)  at = Clip(b, zero, high) }",
        ("zero, high", "low, high"),
        {"w": floats(8, 6), "bias": floats(6), "zero": np.float32(0), "low": np.float32(0.5), "high": np.float32(1)},
    ),
    "image-tokens-projected-to-half": Case(
        "jetpack:6.2",
        """(float[1, 8, 3, 3] x, float[1, 2, 4] q, float[1, 9, 8] other) => (float[1, 2, 9] y) { flat = Reshape(x, rows)
        tokens = Transpose<perm = [0, 2, 1]>(flat)  at = MatMul(tokens, w)  keys = Transpose<perm = [0, 2, 1]>(at)
        scores = MatMul(q, keys)  y = Softmax(scores) }""",
        ("MatMul(tokens", "MatMul(other"),
        {"rows": ints(1, 8, 9), "w": weights(8, 4)},
    ),
    "two-vector-products": Case(
        "tensorrt:10.1",
        """(float[1, 8] x) => (float[?, 4] at) { h = MatMul(x, u)  b = Add(h, bias)
        at = Gemm<transB = 1>(b, w, last) }""",
        ("float[1, 8]", "float[2, 8]"),
        {"u": weights(8, 6), "bias": floats(6), "w": weights(4, 6), "last": floats(4)},
    ),
    "two-vector-products-around-an-activation": Case(
        "tensorrt:10.0",
        "(float[1, 1, 8] x) => (float[1, ?, 4] at) { h = MatMul(x, u)  r = Relu(h)  at = MatMul(r, w) }",
        ("1, 1, 8", "1, 3, 8"),
        {"u": weights(8, 6), "w": weights(6, 4)},
    ),
    "dot-product-of-two-projections": Case(
        "tensorrt:8.6",
        """(float[5, 8] x) => (float[?, ?, ?] y) { q = Gemm(x, u)  k = Gemm(x, w)
        a = Reshape(q, heads)  b = Reshape(k, heads)  at = Mul(a, b)  y = ReduceSum(at, last) }""",
        ("ReduceSum(at, last)", "Relu(at)"),
        {"u": weights(8, 8), "w": weights(8, 8, seed=2), "heads": ints(-1, 2, 4), "last": ints(-1)},
    ),
    "projections-of-one-input-at-a-batch-of-one": Case(
        "tensorrt:10.13:sm110",
        "(float16[1, 3, 8] x) => (float16[?, 3, 8] at, float16[?, 3, 8] k) { at = MatMul(x, u)  k = MatMul(x, w) }",
        ("[1, 3, 8]", "[2, 3, 8]"),
        {"u": halves(8, 8), "w": halves(8, 8, seed=2)},
    ),
    "fp8-projections-of-one-input": quantized(
        "tensorrt:10.16:sm120",
        (2, 1, 3, 16),
        (16, 16),
        "at = MatMul(a, w)  k = MatMul(a, v)  y = Add(at, k)",
        ("MatMul(a, w)", "MatMul(a, v)"),
        codes=FP8,
        axis=1,
    ),
    "gated-projections": Case(
        "tensorrt:11.0:sm120",
        """(float16[2, 3, 8] x) => (float16[2, 3, 8] at) { gate = MatMul(x, u)  up = MatMul(x, w)
        s = Sigmoid(gate)  swish = Mul(gate, s)  at = Mul(swish, up) }""",
        ("MatMul(x, w)", "Relu(x)"),
        {"u": halves(8, 8), "w": halves(8, 8, seed=2)},
    ),
}

CONVOLUTIONS = {
    "transposed-conv-in-bf16": Case(
        "tensorrt:11.0",
        """(float[1, 4, 3, 3] x) => (float[1, 2, 6, 6] y) { a = Cast<to = 16>(x)  v = Cast<to = 16>(w)
        at = ConvTranspose<strides = [2, 2]>(a, v)  y = Cast<to = 1>(at) }""",
        ("to = 16", "to = 10"),
        {"w": weights(4, 2, 2, 2)},
        opset=22,
        tolerance=3e-2,
        runnable=("to = 16", "to = 1"),
    ),
    "shortcut-that-is-also-joined": Case(
        "tensorrt:11.2",
        """(float16[1, 8, 4, 4] x) => (float16[1, 12, 4, 4] y) { a, b = Split<axis = 1>(x)  c = Conv(b, w)
        s = Sigmoid(c)  swish = Mul(c, s)  at = Add(b, swish)  y = Concat<axis = 1>(a, b, at) }""",
        ("(a, b, at)", "(a, a, at)"),
        {"w": halves(4, 4, 1, 1)},
        tolerance=1e-2,
    ),
    "half-conv-with-groups": Case(
        "tensorrt:11.2",
        "(float16[1, 8, 4, 4] x) => (float16[1, 8, 4, 4] at) { at = Conv<group = 2>(x, w) }",
        ("Conv<group = 2>(x, w)", "Conv<group = 8>(x, thin)"),
        {"w": halves(8, 4, 1, 1), "thin": halves(8, 1, 1, 1)},
        tolerance=1e-2,
    ),
    "conv-of-patches-of-14": Case(
        "tensorrt:10.14",
        "(float[2, 3, 30, 42] x) => (float[?, 4, ?, ?] at) { at = Conv<strides = [14, 14]>(x, w, b) }",
        ("[14, 14]", "[7, 7]"),
        {"w": weights(4, 3, 14, 14), "b": floats(4)},
    ),
    "transposed-conv-of-a-volume-beside-a-cast": Case(
        "tensorrt:10.15:sm120",
        """(float16[1, 2, 2, 3, 3] x) => (float[1, 2, 4, 6, 6] at) { wide = Cast<to = 1>(x)  r = Relu(wide)
        at = ConvTranspose<strides = [2, 2, 2]>(wide, w) }""",
        ("(wide, w)", "(r, w)"),
        {"w": weights(2, 2, 2, 2, 2)},
    ),
    "conv-of-tokens-that-is-split": Case(
        "jetpack:6.2",
        """(float[1, 16, 8] x, float[1, 8, 4, 4] other) => (float[?, 2, 4, 4] at, float[?, 4, 4, 4] b) {
        t = Transpose<perm = [0, 2, 1]>(x)  image = Reshape(t, square)  c = Conv(image, w)  r = Relu(c)
        at, b = Split<axis = 1>(r, parts) }""",
        ("Conv(image", "Conv(other"),
        {"square": ints(-1, 8, 4, 4), "w": weights(6, 8, 1, 1), "parts": ints(2, 4)},
    ),
}

QUANTIZED = {
    "thin-int8-image-with-a-half-scale": Case(
        "tensorrt:10.16:sm87",
        """(float16[1, 16, 2, 2] x) => (float16[1, ?, 2, 2] y) { q = QuantizeLinear(x, step, zero)
        at = DequantizeLinear(q, step, zero)  y = Add(at, x) }""",
        ("[1, 16,", "[1, 32,"),
        {"step": np.float16(0.05), "zero": np.int8(0)},
        opset=19,
    ),
    "activation-in-fp4": Case(
        "tensorrt:10.16:sm103",
        """(float[2, 32] x) => (float[2, 32] y) { at, codes = TRT_FP4DynamicQuantize<block_size = 16>(x, outer)
        scales = DequantizeLinear(codes, outer)  y = DequantizeLinear<axis = -1, block_size = 16>(at, scales) }""",
        ("(x, outer)", "(w, outer)"),
        {"outer": np.float32(0.01), "w": floats(2, 32)},
        opset=23,
    ),
    "int8-depthwise-conv-before-add": depthwise("jetpack:6.0", "y = Add(at, x)", ("Add(at, x)", "Relu(at)")),
    "int8-depthwise-conv-before-swish": depthwise(
        "jetpack:5.1", "s = Sigmoid(at)  y = Mul(at, s)", ("Mul(at, s)", "Relu(s)")
    ),
    "int8-depthwise-conv-as-output": quantized(
        "tensorrt:8.6",
        (1, 8, 6, 6),
        (8, 1, 3, 3),
        "[at] y = Conv<group = 8>(a, w)",
        ("y = Conv<group = 8>(a, w)", "c = Conv<group = 8>(a, w)  y = Relu(c)"),
    ),
    "int8-conv-of-patches": quantized(
        "tensorrt:8.6",
        (1, 3, 32, 32),
        (8, 3, 16, 16),
        "at = Conv<strides = [16, 16]>(a, w)  y = Relu(at)",
        ("[16, 16]", "[2, 2]"),
    ),
    "int8-conv-of-few-channels-into-floats": quantized(
        "tensorrt:8.6:sm75", (1, 4, 6, 6), (8, 4, 3, 3), "at = Conv(a, w)  y = Neg(at)", ("Neg", "Relu")
    ),
    "fp8-conv-of-an-image": quantized(
        "tensorrt:10.2:sm90", (1, 3, 8, 8), (16, 3, 7, 7), "[at] y = Conv(a, v)", ("Conv(a,", "Conv(x,"), codes=FP8
    ),
    "int8-transposed-conv-with-many-scales": quantized(
        "tensorrt:10.0",
        (1, 8, 3, 3),
        (8, 4, 2, 2),
        "[at] y = ConvTranspose<strides = [2, 2]>(a, w)",
        ("(a, w)", "(a, v)"),
        axis=1,
    ),
}

_PLANES = " ".join(
    f"g{n} = Sin(g{n - 1})  s{n} = GridSample(x, g{n})  t{n} = Add(t{n - 1}, s{n})" for n in range(1, 16)
)

SAMPLING = {
    "plane-sweep": Case(
        "tensorrt:11.2",
        f"""(float[1, 1, 3, 3] x, float[1, 2, 2, 2] g0) => (float[1, 1, 2, 2] t15) {{ at = GridSample(x, g0)
        t0 = Relu(at)  {_PLANES} }}""",
        ("GridSample(x, g15)", "Relu(at)"),
    ),
    "deformable-attention": Case(
        "tensorrt:10.14",
        """(float[2, 4, 20] x, float[2, 3, 6, 2] grid, float[2, 1, 3, 6] weight) => (float[?, 4, 3, ?] y) {
        heads = Reshape(x, square)  at = GridSample(heads, grid)  m = Mul(at, weight)  y = ReduceSum(m, last) }""",
        ("ReduceSum(m, last)", "Relu(m)"),
        {"square": ints(-1, 4, 4, 5), "last": ints(-1)},
    ),
    "grid-sample-between-casts": Case(
        "tensorrt:10.14",
        """(float16[1, 2, 4, 5] x, float[1, 3, 3, 2] grid) => (float16[1, 2, 3, 3] y) { wide = Cast<to = 1>(x)
        at = GridSample<align_corners = 1, padding_mode = "border">(wide, grid)  y = Cast<to = 10>(at) }""",
        ("(float16[1, 2, 4, 5]", "(float[1, 2, 4, 5]"),
        tolerance=1e-2,
    ),
    "resize-of-a-transposed-branch": Case(
        "tensorrt:11.2",
        """(float[1, 1, h, 5] x, bool c) => (float[1, 1, 8, 8] at) {
        chosen = If<then_branch = a () => (float[1, 1, h, 5] p) { p = Relu(x) },
                    else_branch = b () => (float[1, 1, h, 5] n) { n = Neg(x) }>(c)
        t = Transpose<perm = [0, 1, 3, 2]>(chosen)  at = Resize<mode = "linear">(t, , , sizes) }""",
        (">(t, ", ">(chosen, "),
        {"sizes": ints(1, 1, 8, 8)},
        shapes={"shapes": "h=4", "max_shapes": "h=6"},
    ),
    "cubic-resize": Case(
        "tensorrt:10.9:sm120",
        '(float[1, 1, 4, 5] x) => (float[1, 1, 8, 8] at) { at = Resize<mode = "cubic">(x, , , sizes) }',
        ("cubic", "linear"),
        {"sizes": ints(1, 1, 8, 8)},
    ),
    "average-pool-of-a-huge-batch": Case(
        "tensorrt:10.13",
        """(float[65536, 1, 1, 2] x) => (float[?, 1, 1, 1] at) {
        at = AveragePool<kernel_shape = [1, 2], strides = [1, 2]>(x) }""",
        ("65536", "65535"),
    ),
}

SIZES = {
    "range-up-to-a-clipped-float": Case(
        "tensorrt:10.0",
        """(float[1, 4] x) => (int64[?] at) { sizes = Abs(x)  total = ReduceSum<keepdims = 0>(sizes)
        least = Clip(total, low)  end = Cast<to = 7>(least)  at = Range(zero, end, one) }""",
        ("Cast<to = 7>(least)", "Cast<to = 7>(total)"),
        {"low": np.float32(1), "zero": np.int64(0), "one": np.int64(1)},
    ),
    "result-sized-by-data": Case(
        "jetpack:6.2",
        "(float[6] x) => (int64[1, ?] at) { high = Greater(x, zero)  at = NonZero(high) }",
        ("NonZero(high)", "Identity(stored)"),
        {"zero": np.float32(0), "stored": ints(1, 2).reshape(1, 2)},
    ),
    "layer-norm-after-a-square-root-of-sizes": Case(
        "tensorrt:8.6",
        """(float[n, 8] x) => (float[?, ?, 8] at) { shape = Shape(x)  count = Gather(shape, zero)
        real = Cast<to = 1>(count)  root = Sqrt(real)  side = Cast<to = 7>(root)  new = Concat<axis = 0>(side, rest)
        square = Reshape(x, new)  at = LayerNormalization(square, scale) }""",
        ("(side, rest)", "(count, rest)"),
        {"zero": ints(0), "rest": ints(-1, 8), "scale": floats(8)},
        shapes={"shapes": "n=4", "max_shapes": "n=16"},
    ),
    "shape-from-a-rounded-size": Case(
        "tensorrt:8.5",
        """(float[1, 1, h, 4] x) => (float[1, 1, ?, ?] at) { shape = Shape(x)  real = Cast<to = 1>(shape)
        scaled = Mul(real, factors)  whole = Round(scaled)  sizes = Cast<to = 7>(whole)  at = Resize(x, , , sizes) }""",
        ("Round", "Floor"),
        {"factors": np.float32([1, 1, 1.3, 2])},
        shapes={"shapes": "h=4", "max_shapes": "h=6"},
    ),
    "scatter-of-a-number-from-data": Case(
        "tensorrt:8.5",
        """(float[6] x, int64[2, 1] given) => (float[6] at) { high = Greater(x, zero)  found = NonZero(high)
        places = Transpose(found)  old = GatherND(x, places)  new = Sin(old)  at = ScatterND(x, places, new) }""",
        ("Transpose(found)", "Identity(given)"),
        {"zero": np.float32(0)},
    ),
    "best-of-a-number-from-data": Case(
        "tensorrt:8.6",
        """(float[6] x) => (int64[1, ?] at) { high = Greater(x, zero)  found = NonZero(high)  kept = Gather(x, found)
        at = ArgMax<axis = 1>(kept) }""",
        ("axis = 1", "axis = 0"),
        {"zero": np.float32(0)},
    ),
}

ELEMENTS = {
    "remainder-of-integers-from-outside": Case(
        "tensorrt:10.7",
        """(int32[4] x, float[4] real) => (int32[4] at) { large = Add(x, offsets)  at = Mod(large, divisors) }""",
        ("large = Add(x,", "whole = Cast<to = 6>(real)  large = Add(whole,"),
        {"offsets": np.int32([18542495, -18542495, 77, -77]), "divisors": np.int32([32, 32, -5, -5])},
    ),
    "arc-tangent": Case("tensorrt:8.6:sm90", "(float[2, 3] x) => (float[2, 3] at) { at = Atan(x) }", ("Atan", "Tanh")),
    "two-cumulative-sums": Case(
        "triton:25.06",
        """(float[4, 5] x) => (float[?, 5] down, float[?, 5] at) { a = Cast<to = 1>(x)  b = Cast<to = 1>(x)
        down = CumSum(a, rows)  at = CumSum(b, columns) }""",
        ("b = Cast<to = 1>(x)", "b = Relu(x)"),
        {"rows": np.int64(0), "columns": np.int64(1)},
    ),
    "integers-multiplied-between-transposes": Case(
        "tensorrt:8.6",
        """(int32[3, 4, 1] x) => (int32[?, 4, ?] y) { a = Transpose<perm = [1, 0, 2]>(x)  at = Mul(a, a)
        y = Transpose<perm = [1, 0, 2]>(at) }""",
        ("3, 4, 1]", "3, 4, 2]"),
    ),
    "or-with-a-constant-beside-a-cast": Case(
        "tensorrt:10.12",
        "(bool[2, 3] x) => (float[?, 3] y) { at = Or(x, some)  y = Cast<to = 1>(at) }",
        ("Or(x, some)", "Or(x, x)"),
        {"some": np.array([True, False, False])},
    ),
    "clip-before-a-test-for-nan": Case(
        "tensorrt:10.16",
        """(float[2, 3] x) => (float[?, 3] y) { root = Sqrt(x)  at = Clip(root, low, high)  bad = IsNaN(at)
        y = Where(bad, high, at) }""",
        ("IsNaN(at)", "IsNaN(root)"),
        {"low": np.float32(0.1), "high": np.float32(0.9)},
    ),
    "model-of-one-identity": Case(
        "tensorrt:10.13",
        "(float[2, 3] x) => (float[2, 3] at) { at = Identity(x) }",
        ("at = Identity(x)", "r = Relu(x)  at = Identity(r)"),
    ),
    "min-before-a-test-for-nan": Case(
        "tensorrt:10.16",
        "(float[2, 3] x) => (bool[?, 3] y) { root = Sqrt(x)  at = Min(root, x)  y = IsNaN(at) }",
        ("IsNaN(at)", "Less(at, x)"),
    ),
}

NORMALIZATION = {
    "layer-norm-written-out-in-fp16": Case(
        "tensorrt:10.13",
        """(float16[3, 8] x) => (float16[?, 8] at) { mean = ReduceMean<axes = [-1]>(x)  centred = Sub(x, mean)
        squares = Pow(centred, two)  variance = ReduceMean<axes = [-1]>(squares)  guarded = Add(variance, epsilon)
        deviation = Sqrt(guarded)  at = Div(centred, deviation) }""",
        ("[-1]>(squares)", "[0]>(squares)"),
        {"two": np.float16(2), "epsilon": np.float16(1e-3)},
        opset=16,
        tolerance=1e-2,
    ),
    "range-of-an-input-that-is-restored": Case(
        "tensorrt:11.2",
        """(float[2, 6] x) => (float[2, 6] y) { at = ReduceMin<axes = [1]>(x)  top = ReduceMax<axes = [1]>(x)
        span = Sub(top, at)  moved = Sub(x, at)  unit = Div(moved, span)  depth = Sin(unit)  wide = Mul(depth, span)
        y = Add(wide, at) }""",
        ("Add(wide, at)", "Relu(wide)"),
    ),
}

PLUGINS = {
    "results-of-plugins-that-are-joined": Case(
        "tensorrt:10.16",
        """(float[2, 4] x) => (float[2, 8] y) <float[2, 4] a, float[2, 4] b> { a = Copy<plugin_version = "1">(x)
        b = Twice<plugin_version = "1">(x)  at = Concat<axis = 1>(a, b)  y = Copy<plugin_version = "1">(at) }""",
        ("[2, ", "[1, "),
    ),
    "projections-joined-for-a-plugin": Case(
        "jetpack:6.2",
        """(float[2, 4] x) => (float[2, 12] y) { q = MatMul(x, u)  k = MatMul(x, w)  v = MatMul(x, w)
        at = Concat<axis = 1>(q, k, v)  y = Attend<plugin_version = "1">(at) }""",
        ('Attend<plugin_version = "1">', "Relu"),
        {"u": weights(4, 4), "w": weights(4, 4, seed=2)},
    ),
}

QUANTIZED |= {
    "rows-of-a-quantized-table": Case(
        "tensorrt:8.5",
        """(int64[3] ids) => (float[3, 4] at) { table = DequantizeLinear<axis = 0>(codes, steps, zeros)
        at = Gather(table, ids) }""",
        ("<axis = 0>(codes, steps, zeros)", "(codes, step, zero)"),
        {
            "codes": (floats(128, 4) * 30).astype(np.int8),
            "step": np.float32(0.01),
            "zero": np.int8(0),
            "steps": np.linspace(0.01, 0.02, 128, dtype=np.float32),
            "zeros": np.zeros(128, np.int8),
        },
    ),
    "int8-product-before-a-relu": quantized(
        "tensorrt:8.6:sm90",
        (1, 2, 4, 32),
        (32, 32),
        "at = MatMul(a, w)  b = Add(at, bias)  y = Relu(b)",
        ("Relu", "Sigmoid"),
        axis=1,
        bias=floats(32),
    ),
    "int8-convs-of-one-input": quantized(
        "tensorrt:8.6",
        (1, 8, 6, 6),
        (8, 8, 1, 1),
        """at = Conv<kernel_shape = [1, 1]>(a, w)  other = Conv<kernel_shape = [1, 1]>(a, plain)
        y = Concat<axis = 1>(at, other)""",
        ("Conv<kernel_shape = [1, 1]>(a, plain)", "Relu(a)"),
        plain=weights(8, 8, 1, 1),
    ),
    "negated-conv-of-a-quantized-tensor": quantized(
        "tensorrt:8.6",
        (1, 8, 6, 6),
        (8, 8, 1, 1),
        "c = Conv<kernel_shape = [1, 1]>(a, w)  at = Neg(c)  y = Relu(at)",
        ("Neg", "Sigmoid"),
    ),
}

RTX = {
    "projection-that-is-activated-scaled-and-shifted": Case(
        "rtx",
        """(float[4, 32] x) => (float[4, 32] at) { m = MatMul(x, w)  b = Add(k, m)  r = Relu(b)  s = Mul(r, k)
        at = Add(s, k) }""",
        ("Relu", "Tanh"),
        {"w": weights(32, 32), "k": floats(32)},
    ),
    "output-of-unequal-branches": Case(
        "rtx",
        """(float[4] x, bool flag) => (float[n] at) { at = If(flag) <then_branch = a () => (float[?] p) { p = Neg(x) },
        else_branch = b () => (float[?] q) { q = Concat<axis = 0>(x, x) }> }""",
        ("Concat<axis = 0>", "Add"),
    ),
    "quantized-product-with-fp16-scales": Case(
        "rtx",
        """(float16[16, 64] x) => (float16[16, 32] at) { q = QuantizeLinear(x, step, zero)
        a = DequantizeLinear(q, step, zero)  w = DequantizeLinear<axis = 1>(codes, steps)  at = MatMul(a, w) }""",
        ("<axis = 1>(codes, steps)", "(codes, step)"),
        {
            "codes": (floats(64, 32) * 80).clip(-127, 127).astype(np.int8),
            "step": np.float16(0.01),
            "zero": np.int8(0),
            "steps": np.linspace(0.01, 0.02, 32, dtype=np.float16),
        },
        opset=19,
        tolerance=1e-2,
    ),
    "matrix-times-itself": Case(
        "rtx",
        "(float[32, 32] x) => (float[32, 32] at) { t = Transpose(x)  at = MatMul(x, x) }",
        ("MatMul(x, x)", "MatMul(x, t)"),
    ),
    "transposed-conv-of-few-channels-before-a-cast": Case(
        "rtx",
        "(float[1, 4, 3, 3] x) => (float[1, 2, 4, 4] y) { at = ConvTranspose(x, w)  h = Cast<to = 10>(at)  "
        "y = Cast<to = 1>(h) }",
        ("Cast<to = 10>", "Neg"),
        {"w": weights(4, 2, 2, 2)},
    ),
}

CASES = NORMALIZATION | PLUGINS | ATTENTION | PRODUCTS | CONVOLUTIONS | QUANTIZED | SAMPLING | SIZES | ELEMENTS | RTX

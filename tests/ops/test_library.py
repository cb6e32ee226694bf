"""Each operation, used in an importer as a user would, against NumPy."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import workbench as wb
from tests.oracles import HAS_TENSORRT, assert_same, floats, ints, one_node
from workbench import ops
from workbench.importers.registry import IMPORTERS

X, IMAGE, MATRIX = floats(2, 4, 6), floats(2, 8, 4, 6), floats(4, 5)
AT, WHOLE, FLAGS = ints([3, 0, 1], [2, 2, 1]), ints(-7, 7, -6, 5), X > -1
LENGTHS = ints(1, 3)


def _set_band(x, band, low, high, align):
    y = x.copy()
    for row, k in enumerate(range(high, low - 1, -1)):
        rows, columns = np.nonzero(np.eye(*x.shape[-2:], k))
        right = align.split("_")[k < 0] == "RIGHT"
        y[..., rows, columns] = band[..., row, -len(rows) :] if right else band[..., row, : len(rows)]
    return y


def _to_batch(x):
    padded = np.pad(x, [(0, 0), (1, 1), (0, 2), (0, 0)])
    return np.concatenate([padded[:, i::2, j::3] for i in range(2) for j in range(3)])


def _to_depth(x):
    return np.concatenate([x[:, :, i::2, j::2] for i in range(2) for j in range(2)], 1)


def _put(y, where, values):
    y = y.copy()
    y[where] = values
    return y


def _reversed(x, lengths):
    return np.stack([np.concatenate([row[:n][::-1], row[n:]]) for row, n in zip(x, lengths, strict=True)])


CASES = {
    "expand_dims": (lambda x: ops.expand_dims(x, [0, -1]), lambda x: x[None, ..., None], X),
    "squeeze": (lambda x: ops.squeeze(x, 1), lambda x: x[:, 0], X[:, :1]),
    "reshape": (lambda x: ops.reshape(x, [-1, ops.dim(x, 1)]), lambda x: x.reshape(-1, 4), X),
    "transpose": (ops.transpose, np.transpose, X),
    "moveaxis": (lambda x: ops.moveaxis(x, 0, -1), lambda x: np.moveaxis(x, 0, -1), X),
    "flip": (lambda x: ops.flip(x, [2, 0]), lambda x: x[::-1, :, ::-1], X),
    "reverse_sequence": (ops.reverse_sequence, _reversed, X, LENGTHS),
    "concatenate": (lambda x: ops.concatenate([x, -x], -1), lambda x: np.concatenate([x, -x], -1), X),
    "stack": (lambda x: ops.stack([x, -x], -1), lambda x: np.stack([x, -x], -1), X),
    "split sections": (lambda x: ops.split(x, 3, 2), lambda x: np.split(x, 3, 2), X),
    "split positions": (lambda x: ops.split(x, [1, -2], 2), lambda x: np.split(x, [1, -2], 2), X),
    "unstack": (lambda x: ops.unstack(ops.reshape(x, [2, -1])), lambda x: list(x.reshape(2, -1)), X),
    "repeat": (lambda x: ops.repeat(x, 3, 1), lambda x: x.repeat(3, 1), X),
    "tile": (lambda x: ops.tile(x, [2, 1, 1, 3]), lambda x: np.tile(x, [2, 1, 1, 3]), X),
    "tile computed": (lambda x: ops.tile(x, [ops.dim(x, 0)]), lambda x: np.tile(x, 2), X),
    "layout_transform": (lambda x: ops.layout_transform(x, "NCHW", "NHWC"), lambda x: np.moveaxis(x, 1, 3), IMAGE),
    "layout_transform packed": (
        lambda x: ops.layout_transform(x, "NCHW", "NCHW4c"),
        lambda x: np.moveaxis(x.reshape(2, 2, 4, 4, 6), 2, 4),
        IMAGE,
    ),
    "layout_transform repacked": (
        lambda x: ops.layout_transform(ops.layout_transform(x, "NCHW", "NCHW4c"), "NCHW4c", "NHWC2c"),
        lambda x: np.moveaxis(x, 1, 3).reshape(2, 4, 6, 4, 2),
        IMAGE,
    ),
    "shape": (lambda x: [ops.shape(x), ops.size(x)], lambda x: [ints(*x.shape), x.size], X),
    "expand": (lambda x: ops.expand(x, [3, 1, 4, 1]), lambda x: np.broadcast_to(x, (3, 2, 4, 6)), X[:, :1]),
    "narrow": (lambda x: ops.narrow(x, 2, 1, 3), lambda x: x[..., 1:4], X),
    "pad": (
        lambda x: ops.pad(x, [1, 0], [0, 2], value=3),
        lambda x: np.pad(x, [(1, 0), (0, 2)], constant_values=3),
        MATRIX,
    ),
    "strided_slice": (lambda x: ops.strided_slice(x, [-2], [-99], [-2], [2]), lambda x: x[..., -2:-99:-2], X),
    "strided_slice computed": (lambda x: ops.strided_slice(x, [0, ops.dim(x, 0)], [9, -1]), lambda x: x[:, 2:-1], X),
    "masked_slice": (
        lambda x: ops.masked_slice(
            x,
            [-1, 0, 0, 9],
            [0, 0, 0, 1],
            [1, 1, 1, -2],
            shrink_axis_mask=1,
            ellipsis_mask=2,
            new_axis_mask=4,
            begin_mask=8,
        ),
        lambda x: x[-1, ..., None, :1:-2],
        IMAGE,
    ),
    "masked_slice open": (
        lambda x: ops.masked_slice(x, [1, 2], [0, 0], [1, -1], end_mask=3),
        lambda x: x[1:, 2::-1],
        X,
    ),
    "take clip": (lambda x, i: ops.take(x, i, 1, mode="clip"), lambda x, i: x.take(i, 1, mode="clip"), X, WHOLE),
    "take wrap": (lambda x, i: ops.take(x, i, 1, mode="wrap"), lambda x, i: x.take(i, 1, mode="wrap"), X, WHOLE),
    "take batch": (
        lambda x, i: ops.take(x, i, 2, batch_dims=1),
        lambda x, i: np.stack([x[0][:, i[0]], x[1][:, i[1]]]),
        X,
        AT,
    ),
    "gather": (lambda x, i: ops.gather(x, i, 1), lambda x, i: np.take_along_axis(x, i, 1), MATRIX[:2], AT),
    "gather_nd": (lambda x: ops.gather_nd(x, ops.constant([[1, 2], [0, 3]])), lambda x: x[[1, 0], [2, 3]], X),
    "index": (lambda x, i: ops.index(x, [[1], [0]], i), lambda x, i: x[[[1], [0]], i], X, AT[0]),
    "scatter": (
        lambda x, i: ops.scatter(x, i, ops.full(ops.shape(i), 9.0), 1),
        lambda x, i: _put(x, (0, i[0]), 9),
        MATRIX,
        AT[:1],
    ),
    "scatter_nd": (
        lambda x, u: ops.scatter_nd(x, ops.constant([[2]]), u),
        lambda x, u: _put(x, 2, u),
        MATRIX,
        floats(1, 5),
    ),
    "sliding_window": (
        lambda x: ops.sliding_window(x, 1, [2, 3], [1, 2]),
        lambda x: sliding_window_view(x, (2, 3), (1, 2))[:, :, ::2],
        X,
    ),
    "unravel_index": (
        lambda i: ops.unravel_index(i * 5, [2, 3, 4]),
        lambda i: np.stack(np.unravel_index(i * 5, (2, 3, 4))),
        AT,
    ),
    "where": (lambda c, x: ops.where(c, x, 2), lambda c, x: np.where(c, x, 2), FLAGS[0], X),
    "sequence_mask": (
        lambda x, n: ops.sequence_mask(x, n, -1, axis=1),
        lambda x, n: _put(x, np.arange(4) >= n[:, None], -1),
        X,
        LENGTHS,
    ),
    "arange": (lambda x: ops.arange(ops.dim(x, 2), -3, -4), lambda x: np.arange(6, -3, -4), X),
    "meshgrid": (ops.meshgrid, lambda *v: list(np.meshgrid(*v)), floats(2), floats(3), floats(4)),
    "meshgrid ij": (
        lambda *v: ops.meshgrid(*v, indexing="ij"),
        lambda *v: list(np.meshgrid(*v, indexing="ij")),
        floats(2),
        floats(3),
    ),
    "one_hot": (lambda i: ops.one_hot(i, 4, on=5.0, axis=1), lambda i: 5 * np.eye(4)[i].transpose(0, 2, 1), AT),
    "one_hot computed": (lambda i, x: ops.one_hot(-i, ops.dim(x, 2)), lambda i, x: np.eye(6)[-i], AT, X),
    "sparse_to_dense": (
        lambda i, v: ops.sparse_to_dense(i, [5], v, 7),
        lambda i, v: _put(np.full(5, 7.0), i, v),
        AT[0],
        floats(3),
    ),
    "matrix_set_diag": (ops.matrix_set_diag, lambda x, d: _set_band(x, d[:, None], 0, 0, "LEFT_LEFT"), X, floats(2, 4)),
    "matrix_set_diag band": (
        lambda x, d: [ops.matrix_set_diag(x, d, k=(-2, 3), align=align) for align in ("RIGHT_LEFT", "LEFT_RIGHT")],
        lambda x, d: [_set_band(x, d, -2, 3, align) for align in ("RIGHT_LEFT", "LEFT_RIGHT")],
        X,
        floats(2, 6, 4, seed=1),
    ),
    "matmul": (lambda a, b: ops.matmul(a, b, transpose_a=True), lambda a, b: a.mT @ b, X, MATRIX),
    "matmul vector": (ops.matmul, np.matmul, floats(4), X),
    "tensordot": (
        lambda a, b: ops.tensordot(a, b, ([2, 0], [3, 0])),
        lambda a, b: np.tensordot(a, b, ([2, 0], [3, 0])),
        X,
        IMAGE,
    ),
    "tensordot count": (ops.tensordot, np.tensordot, X, floats(4, 6, 3)),
    "einsum": (lambda a, b: ops.einsum("...Ij,...Ij", a, b), lambda a, b: (a * b).sum((1, 2)), X, X[0]),
    "zeros_like": (ops.zeros_like, np.zeros_like, AT),
    "squared_difference": (ops.squared_difference, lambda a, b: (a - b) ** 2, X, floats(6)),
    "round": (ops.round, np.round, np.float32([-1.5, -0.5, 0.5, 1.5, 2.5, 2.6])),
    "floor_div": (
        lambda a, b: [ops.floor_div(a, b), ops.floor_mod(a, b)],
        lambda a, b: list(divmod(a, b)),
        WHOLE,
        ints(2, -2, 3, 4),
    ),
    "floor_mod": (lambda x: [ops.floor_mod(x, -0.7), ops.fmod(x, 0.7)], lambda x: [x % -0.7, np.fmod(x, 0.7)], X),
    "elu": (lambda x: ops.elu(x, 2), lambda x: np.where(x > 0, x, 2 * np.expm1(x)), X),
    "softmax": (ops.softmax, scipy.special.softmax, floats(5)),
    "log_softmax": (lambda x: ops.log_softmax(x, 1), lambda x: scipy.special.log_softmax(x, 1), X * 200),
    "fused_activation": (
        lambda x: [ops.fused_activation(x, kind) for kind in ("NONE", "RELU", "RELU6", "RELU_N1_TO_1", "TANH")],
        lambda x: [x, x.clip(0), x.clip(0, 6), x.clip(-1, 1), np.tanh(x)],
        X * 5,
    ),
    "reduce": (
        lambda x: [ops.reduce(name, x, [0, -1]) for name in ("min", "max", "prod", "sum", "mean")],
        lambda x: [f(x, (0, -1)) for f in (np.min, np.max, np.prod, np.sum, np.mean)],
        X,
    ),
    "reduce bools": (
        lambda c: [ops.reduce("all", c, 2), ops.reduce("any", ~c, 2)],
        lambda c: [c.all(2), (~c).any(2)],
        FLAGS,
    ),
    "cumsum": (lambda x: ops.cumsum(x, 1, reverse=True), lambda x: x[:, ::-1].cumsum(1)[:, ::-1], X),
    "top_k": (lambda x: list(ops.top_k(x, 2)), lambda x: [-np.sort(-x)[:2], np.argsort(-x)[:2]], floats(7)),
    "space_to_batch": (lambda x: ops.space_to_batch(x, [2, 3], [(1, 1), (0, 2)]), _to_batch, IMAGE),
    "batch_to_space": (lambda x: ops.batch_to_space(x, [2, 3], [(1, 1), (0, 2)]), lambda x: IMAGE, _to_batch(IMAGE)),
    "space_to_depth": (lambda x: ops.space_to_depth(x, 2), _to_depth, IMAGE),
    "depth_to_space": (
        lambda x: ops.depth_to_space(x, 2, layout="NHWC"),
        lambda x: np.moveaxis(IMAGE, 1, 3),
        np.moveaxis(_to_depth(IMAGE), 1, 3),
    ),
}


def _bench(arrays, outputs=1, *, dynamic=False):
    inputs = {f"x{position}": array for position, array in enumerate(arrays)}
    sizes = {name: {axis: f"n{size}" for axis, size in enumerate(x.shape)} for name, x in inputs.items()}
    return wb.load(one_node("Mine", inputs, outputs=outputs, domain="test", dynamic=sizes if dynamic else None), inputs)


@pytest.fixture
def use():
    """Makes a function the importer of test::Mine."""
    chosen = []

    @wb.importer("Mine", domain="test")
    def mine(*inputs):
        return chosen[0](*inputs)

    yield chosen.append
    IMPORTERS.remove(mine)


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_numpy(name, dynamic, use):
    function, reference, *arrays = CASES[name]
    wanted = reference(*arrays)
    wanted = wanted if isinstance(wanted, list) else [wanted]
    use(function)
    bench = _bench(arrays, len(wanted), dynamic=dynamic)
    assert_same(bench.run(), {f"y{position}": np.asarray(y) for position, y in enumerate(wanted)})
    if dynamic and HAS_TENSORRT:
        assert bench.build().serialized


def test_random_values_have_the_distribution_asked_for(use):
    use(lambda x: [ops.random_uniform([ops.dim(x, 0), 9000], 2, 4), ops.random_normal([9000], 5, 2)])
    uniform, normal = _bench([X], 2, dynamic=True).run().values()
    assert uniform.shape == (2, 9000)
    assert [uniform.min(), uniform.max(), normal.mean(), normal.std()] == pytest.approx([2, 4, 5, 2], abs=0.2)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: ops.split(x, 4, 2), "divided evenly by 4"),
        (lambda x: ops.layout_transform(x, "NCW", "NHW"), "can't go from the layout"),
        (lambda x: ops.take(x, 0, mode="raise"), "neither clip nor wrap"),
        (lambda x: ops.reduce("median", x), "none of sum"),
        (lambda x: ops.activation("swoosh", x), "none of relu"),
    ],
)
def test_a_wrong_argument_is_named(function, words, use):
    use(function)
    with pytest.raises(wb.InvalidModel, match=words):
        _bench([X]).run()


def test_every_public_operation_is_documented():
    page = (Path(__file__).parents[2] / "docs/ops.md").read_text(encoding="utf-8")
    assert set(ops.__all__) - set(re.findall(r"`(\w+)", page)) == set()

"""A decoder with random weights: a KV cache, grouped queries, rotary positions, a gated MLP and a tied head."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

WIDTH = 1536
HIDDEN = 8960
HEADS = 12
CACHE_HEADS = 2
HEAD = 128
PROMPT = 16
LONGEST = 1024


class Weights:
    """Each goes to the file as it is first asked for, a few rows at a time."""

    def __init__(self, file):
        self.tensors = {}
        self._file = file
        self._random = np.random.default_rng(0)

    def matrix(self, name, rows, columns, spread):
        if name not in self.tensors:
            tensor = self.tensors[name] = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[rows, columns])
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": Path(self._file.name).name, "offset": self._file.tell(), "length": 4 * rows * columns}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            for start in range(0, rows, 1024):
                uniform = self._random.random((min(1024, rows - start), columns), np.float32)
                self._file.write((uniform - 0.5) * (spread * 12**0.5))
        return name


class Decoder:
    def __init__(self, weights):
        self._weights = weights
        self._nodes = []
        self._constants = []

    def op(self, kind, *inputs, output=None, **attributes):
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        name = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output or f"{name}_out"], name, **attributes))
        return self._nodes[-1].output[0]

    def _constant(self, value):
        array = np.asarray(value, np.float32 if np.asarray(value).dtype.kind == "f" else np.int64)
        self._constants.append(onnx.numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name

    def linear(self, x, name, rows, columns):
        return self.op("MatMul", x, self._weights.matrix(name, rows, columns, 0.5 / rows**0.5))

    def norm(self, x):
        mean = self.op("ReduceMean", self.op("Mul", x, x), [-1])
        return self.op("Mul", self.op("Div", x, self.op("Sqrt", self.op("Add", mean, 1e-6))), np.ones(WIDTH))

    def activation(self, x):
        return self.op("Mul", x, self.op("Sigmoid", x))

    def heads(self, x, name, count):
        split = self.op("Reshape", self.linear(x, name, WIDTH, count * HEAD), [0, 0, count, HEAD])
        return self.op("Transpose", split, perm=[0, 2, 1, 3])

    def rotated(self, x, cos, sin):
        first, second = (self.op("Slice", x, [start], [start + HEAD // 2], [3]) for start in (0, HEAD // 2))
        turned = self.op("Concat", self.op("Neg", second), first, axis=3)
        return self.op("Add", self.op("Mul", x, cos), self.op("Mul", turned, sin))

    def cached(self, x, port):
        whole = self.op("Concat", f"past_key_values.{port}", x, axis=2, output=f"present.{port}")
        return self.op("Gather", whole, np.arange(HEADS) // (HEADS // CACHE_HEADS), axis=1)

    def block(self, x, layer, allowed, angles):
        op = self.op
        normal = self.norm(x)
        query = self.rotated(self.heads(normal, f"{layer}.q", HEADS), *angles)
        key = self.cached(self.rotated(self.heads(normal, f"{layer}.k", CACHE_HEADS), *angles), f"{layer}.key")
        value = self.cached(self.heads(normal, f"{layer}.v", CACHE_HEADS), f"{layer}.value")
        scores = op("Mul", op("MatMul", query, op("Transpose", key, perm=[0, 1, 3, 2])), HEAD**-0.5)
        mixed = op("MatMul", op("Softmax", op("Where", allowed, scores, -1e4)), value)
        merged = op("Reshape", op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
        x = op("Add", x, self.linear(merged, f"{layer}.o", WIDTH, WIDTH))
        normal = self.norm(x)
        gate, up = (self.linear(normal, f"{layer}.{name}", WIDTH, HIDDEN) for name in ("gate", "up"))
        hidden = op("Mul", self.activation(gate), up)
        return op("Add", x, self.linear(hidden, f"{layer}.down", HIDDEN, WIDTH))

    def save(self, path, layers, vocabulary):
        op = self.op
        embedding = self._weights.matrix("embedding", vocabulary, WIDTH, 1.0)
        phases = np.arange(LONGEST)[:, None] * np.tile(1e4 ** -np.linspace(0, 1, HEAD // 2), 2)
        angles = [op("Unsqueeze", op("Gather", wave(phases), "position_ids"), [1]) for wave in (np.cos, np.sin)]
        columns = op("Range", 0, op("Gather", op("Shape", "attention_mask"), 1), 1)
        causal = op("LessOrEqual", columns, op("Unsqueeze", "position_ids", [1, 3]))
        allowed = op("And", causal, op("Unsqueeze", op("Cast", "attention_mask", to=TensorProto.BOOL), [1, 2]))
        x = op("Gather", embedding, "input_ids")
        for layer in range(layers):
            x = self.block(x, layer, allowed, angles)
        op("MatMul", self.norm(x), op("Transpose", embedding), output="logits")
        weights = [*self._weights.tensors.values(), *self._constants]
        graph = helper.make_graph(self._nodes, "decoder", *ports(layers, vocabulary), weights)
        opsets = [helper.make_opsetid("", 18)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)


def ports(layers, vocabulary):
    def cache(prefix, length):
        names = (f"{prefix}.{layer}.{kind}" for layer in range(layers) for kind in ("key", "value"))
        shape = ["batch", CACHE_HEADS, length, HEAD]
        return [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in names]

    lengths = {"input_ids": "sequence", "attention_mask": "total", "position_ids": "sequence"}
    tokens = [helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", x]) for name, x in lengths.items()]
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", "sequence", vocabulary])
    return [*tokens, *cache("past_key_values", "past")], [logits, *cache("present", "total")]


def write_decoder(folder, layers, vocabulary):
    with (folder / "weights.data").open("wb") as file:
        Decoder(Weights(file)).save(folder / "model.onnx", layers, vocabulary)
    ids = np.random.default_rng(0).integers(vocabulary, size=(1, PROMPT))
    empty = (1, CACHE_HEADS, 0, HEAD)
    cache = {port.name: np.zeros(empty, np.float32) for port in ports(layers, vocabulary)[0][3:]}
    positions = np.arange(PROMPT)[None]
    np.savez(folder / "inputs.npz", input_ids=ids, attention_mask=np.ones_like(ids), position_ids=positions, **cache)

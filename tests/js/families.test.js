import assert from "node:assert/strict";
import { test } from "node:test";
import { inkOn, STATE_MARK, STATUSES } from "../../workbench/app/static/colours.js";
import { FAMILIES, familyOf } from "../../workbench/app/static/families.js";

test("operators and TensorRT's layers of one kind share a family", () => {
  const expected = {
    "conv and matmul": "Conv ConvTranspose Convolution Deconvolution Gemm MatMulNBits MatrixMultiply LSTM",
    attention: "Attention GroupQueryAttention RotaryEmbedding",
    normalization: "BatchNormalization SkipLayerNormalization Normalization LRN",
    activation: "Relu Gelu Elu ParametricReLU HardSigmoid Softmax SoftMax Activation",
    "pooling and reducing": "MaxPool Pooling ReduceMean Resize",
    precision: "QuantizeLinear DequantizeLinear Dequantize Cast",
    control: "If Loop Scan",
    layout: "Reshape Shuffle Unsqueeze Concatenation GatherND DepthToSpace",
    "arithmetic and other": "Add ElementWise RandomNormal RandomNormalLike Frobnicate __proto__",
  };
  for (const [name, ops] of Object.entries(expected))
    for (const op of ops.split(" ")) assert.equal(familyOf(op).name, name, op);
});

test("every family is dark and every status light, which needs no eye for hue", () => {
  for (const { colour } of FAMILIES) assert.equal(inkOn(colour), "#fff", colour);
  for (const { colour } of Object.values(STATUSES)) assert.equal(inkOn(colour), "#000", colour);
});

test("a mark has one meaning", () => {
  const [closedScope, cutShort, inShapes] = ["▸", "…", "×"];
  const marks = [...Object.values(STATUSES).map(({ mark }) => mark), STATE_MARK, closedScope, cutShort, inShapes];
  assert.equal(new Set(marks).size, marks.length);
});

// The kinds of operator, which give nodes and layers their colours. All are dark and dull, as no status is.

/**
 * The first pattern that fits decides. They go by parts of names, and so know TensorRT's layers, and operators from
 * other domains such as MatMulNBits.
 * @type {{name: string, colour: string, ops: RegExp}[]}
 */
export const FAMILIES = [
  { name: "attention", colour: "#65509b", ops: /Attention|Rotary|KVCache/ },
  {
    name: "conv and matmul",
    colour: "#335c96",
    ops: /Conv(?!ert)|Deconv|MatMul|MatrixMultiply|Gemm|Einsum|^(LSTM|GRU|RNN)$/,
  },
  { name: "normalization", colour: "#226f78", ops: /Norm(?!al(Like)?$|alizer)|^(LRN|Scale)$/ },
  {
    name: "activation",
    colour: "#794051",
    ops: /[eE]lu|ReLU|GLU|Sigmoid|Swish|Mish|Soft(max|Max|plus|sign)$|^(Activation|Tanh|Clip|Erf|Hardmax|Shrink)$/,
  },
  {
    name: "pooling and reducing",
    colour: "#41703f",
    ops: /Pool|Unpool|Reduce|^Arg|Cum|TopK|NMS|NonMax|Resize|[sS]ample|RoiAlign/,
  },
  { name: "precision", colour: "#6b6a25", ops: /[qQ]uantize|Cast/ },
  { name: "control", colour: "#783f7f", ops: /^(If|Loop|Scan|SequenceMap|Assertion)$/ },
  {
    name: "layout",
    colour: "#7a6048",
    ops: /[sS]hape$|[sS]queeze|Gather|Scatter|Concat|Split|Sequence|Slice|Transpose|Shuffle|Flatten|Expand|Tile|Pad|Space|^(Identity|Size|Trilu|Compress)$/,
  },
  { name: "arithmetic and other", colour: "#505761", ops: /^/ },
];

/** @type {Map<string, (typeof FAMILIES)[number]>} */
const known = new Map();

/** @param {string} op */
export function familyOf(op) {
  const family = known.get(op) ?? FAMILIES.find(({ ops }) => ops.test(op)) ?? FAMILIES[0];
  known.set(op, family);
  return family;
}

/** @param {{kind: string}} node */
export function isPort({ kind }) {
  return kind === "input" || kind === "output";
}

/**
 * The families of these nodes, each with its count.
 * @param {{op: string, kind: string}[]} nodes
 */
export function familiesAmong(nodes) {
  const counts = new Map(FAMILIES.map((family) => [family, 0]));
  for (const node of nodes) {
    const family = familyOf(node.op);
    if (!isPort(node)) counts.set(family, (counts.get(family) ?? 0) + 1);
  }
  return [...counts].filter(([, count]) => count);
}

"""The order in which the built-in rules are tried on a node. The first that helps is applied.

The phases run from top to bottom, and so do the rules in each. A rule that is not listed belongs to `Phase.REPLACE`,
after those that are listed there, in the order of their names. Only one rule of an operator may be left unlisted, so
a name never decides between two rules.
"""

from __future__ import annotations

from enum import IntEnum, auto


class Phase(IntEnum):
    PREPARE = auto()
    """Rules for nodes that the general rules of the later phases would take up in vain."""
    RESPELL = auto()
    """Rules that write the same operator as an older opset does, which costs nothing.

    No others are tried on a node that the target takes, and whose opset alone is too new.
    """
    NORMALIZE = auto()
    """Rules that remove what no layer can have, such as an element type or a rank. The later ones can rely on that."""
    ADJUST = auto()
    """Rules for one form of an operator. Most keep TensorRT's own layer, and so are quicker than a replacement."""
    REPLACE = auto()
    """Rules that compute the node with other operators. Most rules are here."""
    FALL_BACK = auto()
    """Rules that suit many nodes, and so would hide a better rule if they came earlier."""


ORDER: dict[Phase, tuple[str, ...]] = {
    Phase.PREPARE: (
        # This keeps 4-bit codes with their 16-bit scales, which match-float-types would widen.
        "raise-quantization-opset",
        # A node with mixed floats is not valid ONNX, and the other rules assume a valid node.
        "match-float-types",
        # These come before fold-node, which has no use for a result that is not a tensor.
        "sequence-as-tensors",
        "split-sequence",
        "pick-from-sequence",
        "sequence-length",
        "insert-in-sequence",
        "erase-from-sequence",
        "join-sequence",
        "map-sequence",
        "pass-structure-on",
        "optional-as-content",
        "settle-optional",
        "unwrap-optional",
        # Each of these is tried only where a known fault names it, so their place decides nothing.
        "clip-in-two-steps",
        "conv-with-float-weights",
        "product-with-float-weights",
        "quantize-float-weights",
        "gather-from-floats",
        "dequantize-in-float32",
        "keep-nan",
        "mod-by-division",
        "multiply-before-moving",
        "multiply-by-a-copy",
        "or-as-max",
        "patches-as-matmul",
        "restore-layer-norm",
        "sample-image-by-gathering",
        "scale-queries-only",
        "split-by-gathering",
        "sum-a-padded-copy",
        "widen-vector-product",
        # No respelling helps where the target can't sample a volume at all.
        "sample-volume-by-gathering",
    ),
    Phase.RESPELL: (
        # These change the least, so they go first.
        "drop-empty-names",
        "drop-zero-point",
        "drop-default-attributes",
        "constant-as-tensor",
        "axes-as-attribute",
        "state-split-sizes",
        "slice-whole-shape",
        "pad-every-axis",
        "resize-every-axis",
        "cubic-as-bicubic",
        "state-kernel-shape",
        "state-sampling-ratio",
        # This rounds no product to 16 bits, which plain-int8-quantization may.
        "drop-output-dtype",
        "plain-int8-quantization",
    ),
    Phase.NORMALIZE: (
        # This is for the nodes that plain-int8-quantization leaves, since that states the axis too.
        "state-quantization-axis",
        # Folding is exact and leaves no layer, so it comes before the rules that change a type.
        "fold-node",
        # The integers must be of one type before widen-types reads the type of the result from them.
        "match-integer-types",
        "widen-types",
        # This is offered where widen-types refuses.
        "narrow-doubles-near-pole",
        # Without its unused outputs, a node may fit TensorRT's own layer.
        "drop-unused-outputs",
        "merge-axes",
    ),
    Phase.ADJUST: (
        # Loop and Scan: these keep the loop, so they come before unroll-loop and unroll-scan. Those that correct the
        # inputs come before those that change the states and outputs.
        "give-loop-condition",
        "keep-condition-name",
        "iteration-number-as-state",
        "iteration-number-as-scalar",
        "separate-loops",
        "append-as-scan",
        "scan-each-row",
        # If: a branch that constants decide holds for every shape, and one that the range decides only inside it.
        # Either removes the If, which is better than to adjust it.
        "inline-known-branch",
        "settle-branch-by-range",
        # Each of these removes one obstacle from an If, a Loop or a Scan.
        "condition-as-scalar",
        "give-scan-state",
        "branch-on-tensors",
        "list-branch-results",
        "separate-branch-results",
        "trim-scan-outputs",
        "scan-axes-from-front",
        # These find out by trying whether they apply, so they follow the rules that know.
        "match-branch-floats",
        "match-state-floats",
        # RNN, GRU and LSTM: split-directions takes the layout to be the default, and uncouple-gates needs the size.
        "sequence-axis-first",
        "state-hidden-size",
        "split-directions",
        "state-first-states",
        # This keeps the node, so it comes before write-out-cell.
        "uncouple-gates",
        # Quantization: the rules that keep 8-bit codes come before the one that stores floats.
        "quantize-to-int8",
        "dequantize-from-int8",
        "recentre-weights",
        "dequantize-constant",
        # Pooling: a 1-D window gets its second axis before its padding is worked out.
        "lift-lp-pool",
        "ceil-mode-as-padding",
        # This ScatterND is not ONNX's, and the rules for ONNX's would misread its inputs.
        "scatter-nd-into-zeros",
        # These are quicker than the exact rule of their operator, and come first for the user who applies them.
        "cumulative-product-by-doubling",
        "multiply-integers-as-floats",
        # This takes any equation, so it comes before the rules that respell one.
        "integer-einsum-as-sum",
        # NonMaxSuppression: the first needs the readers of the user's own node. The others keep TensorRT's layer, so
        # they come before suppression-as-loop.
        "limit-suppression-to-rows-read",
        "accept-nms-limit",
        "state-score-threshold",
        "suppress-class-by-class",
        "suppress-among-best",
        # Resize: these keep TensorRT's layer, so they come before resize-by-gathering.
        "store-resize-scales",
        "state-resize-rounding",
        "resize-to-computed-sizes",
        # Each of these comes before the more general rule of its operator.
        "fmod-by-long-division",
        "add-in-halves",
        "cast-uint8-through-floats",
        "crop-by-slicing",
        "einsum-in-pairs",
        "explicit-transposed-pads",
        "gather-sizes-plainly",
        "index-for-scatter-plugin",
        "multiply-vector-as-row",
        "one-group-as-layer-norm",
        "one-hot-by-comparison",
        "range-of-scalars",
        "reorder-depth",
        "scatter-sizes-plainly",
        "slice-as-gather",
        "state-triangle",
    ),
    Phase.REPLACE: (
        # Of two rules that are only offered, a blocker names the first as its fix.
        "pin-else-branch",
        "pin-then-branch",
        # This is offered in place of transposed-conv-by-folding.
        "dilate-kernel",
        # This and normalize-each-position never apply to the same node.
        "normalize-by-batch-statistics",
        # This holds for any input, and freeze-resize-scales only for the loaded ones.
        "resize-by-gathering",
        # These correct the rank and make the node again, so the operator's other rule still gets its turn.
        "vector-as-row",
        "scalar-as-vector",
        # These are registered for any operator, but each tells its own nodes from those of every other rule.
        "free-frozen-size",
        "nms-plugin-as-loop",
        "mmcv-deform-conv",
        "mmcv-roi-align",
        "mmcv-grid-sampler",
    ),
    Phase.FALL_BACK: (
        # Each of these follows the rules of its operator that are quicker, or exact.
        "average-pool-as-onnxruntime",
        "cast-like-as-cast",
        "count-iterations-first",
        "gather-whole-windows",
        "group-norm-as-instance-norm",
        "hardmax-by-comparison",
        "rank-integers-as-floats",
        "triangle-by-mask",
        "whole-powers-as-integers",
        "wrap-by-gathering",
        "write-out-log-sum-exp",
        # With constant parameters a node may fit TensorRT's own layer, and need not be written out.
        "fold-parameters",
        "write-out-instance-norm",
        "write-out-normalization",
        "bools-as-integers",
        # ONNX's own definition is right for any node that has one, but is often long.
        "expand-function",
        # This gives up the speed of 16-bit floats, so it is the last.
        "compute-in-float32",
    ),
}

_PLACES = {name: (phase, position) for phase, names in ORDER.items() for position, name in enumerate(names)}
_UNLISTED = (Phase.REPLACE, len(ORDER[Phase.REPLACE]))


def place_of(name: str) -> tuple[Phase, int, str]:
    """Return the key by which the built-in rule `name` is sorted: its phase, its position there, and its name."""
    phase, position = _PLACES.get(name, _UNLISTED)
    return phase, position, name


def phase_of(name: str) -> Phase:
    return place_of(name)[0]

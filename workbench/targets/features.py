"""What only some releases of classic TensorRT have, each with where it was read. docs/releases.md is made from this.

The parser's source was compared release by release up to 10.10, and read in parts at 10.13, 10.15 and 11.0. A change
between two readings is dated at the later one, unless a changelog or a header dates it.
"""

from __future__ import annotations

from workbench.targets.releases import UNMENDED, Feature, Version


def _parser(releases: str, place: str = "onnxOpImporters.cpp") -> str:
    return f"onnx-tensorrt {releases}, {place}"


_PARSER_8 = _parser("8.5 and 8.6", "builtin_op_importers.cpp")
_PARSERS = _parser("8.6 and 10.0", "the importers")
_PARSERS_TO_11 = _parser("10.0 to 11.0")
_PARSER_AND_RTX = f"{_parser('10.1')}; seen in TensorRT-RTX 1.4, 1.6 and 1.7"
_MEASURED = "Engines of TensorRT, built by TensorRT-RTX 1.4 to 1.6 and run on an H100"
_RAN_ON_8 = "Engines of TensorRT, built by 8.5.3 and 8.6.0 and run on an H100"
_OPERATORS = "onnx-tensorrt, docs/operators.md"
_CHANGELOG = "TensorRT, CHANGELOG.md"
_HEADER = "TensorRT, include/NvInfer.h"


def _strongly_typed(until: Version, source: str, form: str, *, in_rtx: bool = False) -> Feature:
    """Return a fault that only a strongly typed build has, since that lets no layer mix float32 with 16-bit floats."""
    return Feature((10, 0), source, until, form=form, in_rtx=in_rtx)


# Types. 9.0 brought the first three, but was released for a few data-centre GPUs only.
INT64 = Feature((10, 0), _PARSER_8, form="An int64 beyond 2^31", computes="An int32")
BF16 = Feature((10, 0), _OPERATORS, form="bfloat16")
STRONG_TYPING = Feature((10, 0), _HEADER)
FP8 = Feature((10, 0), _OPERATORS, form="FP8")
INT4 = Feature((10, 0), _CHANGELOG, form="INT4")
FP4 = Feature((10, 8), _CHANGELOG, form="FP4")
MXFP8 = Feature((10, 12), _CHANGELOG, form="FP8 with scales by block")
UINT8_CASTS_WITH_INTEGERS = Feature((8, 6), _PARSER_8, form="A Cast between uint8 and an integer")
INT8_PORTS_WITHOUT_SCALE = Feature(
    None, f"{_OPERATORS}; TensorRT, issue 1973", form="An int8 input that is not dequantized"
)
BF16_PORTS_IN_TRITON = Feature(
    (10, 1), "Triton's backend for TensorRT, from 24.06", form="An input or output in bfloat16, under Triton"
)
LARGE_TENSORS = Feature((10, 11), _HEADER, form="A tensor of 2^31 elements or more")

# Operators. The parser knows them by name, whatever their domain.
_ARRIVALS: tuple[tuple[str, Version | None, str], ...] = (
    ("GroupNormalization, IsInf, LayerNormalization", (8, 6), _PARSER_8),
    ("CastLike, Gelu, Hardmax, Mish", (10, 0), _PARSERS),
    ("DeformConv", (10, 1), _CHANGELOG),
    ("BlackmanWindow, HammingWindow, HannWindow", (10, 4), _CHANGELOG),
    ("STFT", (10, 5), _CHANGELOG),
    ("Attention", (10, 14), _CHANGELOG),
    ("RMSNormalization, RotaryEmbedding, TensorScatter", (10, 15), _CHANGELOG),
    ("Swish", (11, 0), _CHANGELOG),
    ("SimplifiedLayerNormalization, SkipSimplifiedLayerNormalization", None, _OPERATORS),
)
OPERATORS = {
    **{op: Feature(since, source, form=ops) for ops, since, source in _ARRIVALS for op in ops.split(", ")},
    **dict.fromkeys(("TRT_FP8QuantizeLinear", "TRT_FP8DequantizeLinear"), FP8),
    **dict.fromkeys(("TRT_INT4QuantizeLinear", "TRT_INT4DequantizeLinear"), INT4),
    **dict.fromkeys(("TRT_MXFP8QuantizeLinear", "TRT_MXFP8DequantizeLinear", "TRT_MXFP8DynamicQuantize"), MXFP8),
    "TRT_FP4DynamicQuantize": FP4,
}
LOCAL_FUNCTIONS = Feature((10, 0), _PARSERS, form="A function of the model")

# Where one of these is lacking, the parser takes the node and computes something else.
REDUCTION_AXES_INPUT = Feature(
    (10, 0), _PARSERS, form="An axes input in a reduction but ReduceSum; `noop_with_empty_axes`", computes="All axes"
)
LOG_SUM_EXP_AXES_INPUT = Feature(
    (10, 15), _parser("10.13 and 10.15"), form="ReduceLogSumExp with an axes input", computes="All axes"
)
STABLE_LOG_SUM_EXP = Feature(
    None, _PARSERS_TO_11, form="ReduceLogSumExp", computes="Infinity above 88, and above 11 in float16"
)
SCATTER_ELEMENTS_REDUCTION = Feature(
    (10, 0), _CHANGELOG, form="ScatterElements with a reduction", computes="An overwrite"
)
SHAPE_START_AND_END = Feature((10, 0), _PARSERS, form="Shape with `start` or `end`", computes="The whole shape")
RESIZE_ATTRIBUTES_OF_18 = Feature(
    (10, 0),
    _PARSERS,
    form="Resize's `antialias`, `axes` or `keep_aspect_ratio_policy`",
    computes="As if it were absent",
)
UNEVEN_SPLIT = Feature(
    (10, 0), _PARSERS, form="Split with `num_outputs`, unevenly", computes="Equal parts, without the rest"
)
LP_POOL_CEIL_MODE = Feature((10, 0), _PARSERS, form="LpPool's `ceil_mode`", computes="As if it were absent")
GRID_SAMPLE_MODES_OF_20 = Feature(
    None, _PARSERS_TO_11, form="GridSample with the mode `linear` or `cubic` stated", computes="The nearest pixel"
)
NMS_PLUGIN_ACROSS_CLASSES = Feature((8, 6), "TensorRT, efficientNMSPlugin.cpp at 8.5.3 and v8.6.1")
NMS_OF_ALL_BOXES = Feature(
    None, _HEADER, form="NonMaxSuppression of more than 5,000 scores", computes="Only the best 5,000"
)
DEFAULT_QUANTIZATION_AXIS = Feature(
    (10, 13), _parser("10.10 and 10.13"), form="Q/DQ by channel with no `axis`", computes="Axis 0, not 1"
)
HALF_SCALES = Feature((10, 0), _PARSERS, form="Q/DQ with 16-bit scales", computes="Their bytes as float32")
DEFAULT_SAMPLING_RATIO = Feature(
    None, _parser("8.6 to 10.10"), form="RoiAlign with no `sampling_ratio`", computes="One sample in each bin"
)
INTEGER_CONSTANT_ATTRIBUTES = Feature(
    (10, 0), _PARSERS, form="Constant with `value_int` or `value_ints`", computes="0, or an empty list"
)
BRANCH_RESULTS_AS_LISTED = Feature(
    (10, 0),
    _parser("8.5 to 10.0", "ConditionalHelpers.cpp"),
    form="An If with a branch whose results are stored, read in it, or made in another order than they are listed",
    computes="The results in another order, if it finds as many in both branches",
)
SCALAR_ITERATION_NUMBER = Feature(
    (8, 6), _PARSER_8, form="A Loop whose body needs its iteration number to be a scalar", computes="With a list of one"
)

# Where one of these is lacking, the parser or the builder refuses the node.
OPTIONAL_ZERO_POINT = Feature((10, 0), _PARSERS, form="INT8 Q/DQ with no stored zero point")
COMPUTED_SCALES = Feature((10, 13), _HEADER, form="Q/DQ whose scale is known only at run time, but for FP4 and MXFP8")
ACTIVATIONS_BY_CHANNEL = Feature(None, _HEADER, form="Q/DQ of an activation with a scale for each channel")
INT4_ACTIVATIONS_BY_BLOCK = Feature((10, 13), _HEADER, form="INT4 Q/DQ of an activation with scales by block")
BLOCKS_OF_ANY_RANK = Feature((10, 7), _HEADER, form="Scales by block, where the rank is not 2")
BLOCKS_ALONG_ANY_AXIS = Feature(None, _HEADER, form="Scales by block, along another axis than the last two")
BLOCKS_OF_INT8 = Feature(None, _HEADER, form="INT8 with scales by block")
ODD_INT4_ROWS = Feature((10, 6), _parser("10.5 and 10.6"), form="INT4 whose last size is odd")
ODD_4_BIT_COUNT = Feature(None, _parser("10.6 to 11.0"), form="INT4 or FP4 with an odd number of elements")
SIGNED_INT4_SCALES = Feature(None, _PARSERS_TO_11, form="INT4 with a scale of 0 or less")
GROUP_NORMALIZATION_BY_CHANNEL = Feature((10, 9), _CHANGELOG, form="GroupNormalization of opset 21")
NATIVE_INSTANCE_NORMALIZATION = Feature(
    (10, 0), _CHANGELOG, form="InstanceNormalization with a computed scale, or a rank above 5"
)
BF16_INSTANCE_NORMALIZATION = Feature((10, 7), _parser("10.6 and 10.7"), form="InstanceNormalization in bfloat16")
GRID_SAMPLE_OF_VOLUMES = Feature((11, 2), "TensorRT, the release notes of 11.2.1", form="GridSample of a volume")
SYMMETRIC_HALF_PIXEL = Feature(None, _PARSERS_TO_11, form="Resize with `half_pixel_symmetric`")
UNEQUAL_BRANCHES = Feature((10, 11), _HEADER, form="An If whose branches differ in shape")
SIZES_FROM_DATA_IN_LOOPS = Feature(
    (10, 0), "TensorRT, issues 3372 and 3903, on 8.6; the cause is inferred", form="NonMaxSuppression in a Loop or Scan"
)
TOP_K_OF_TENSOR_K = Feature((8, 6), _PARSER_8, form="TopK with a computed K")
TOP_K_OF_INTEGERS = Feature((8, 6), _PARSER_8, form="TopK, ArgMax or ArgMin of integers")
TRILU_OF_ANY_RANK = Feature((8, 6), _PARSER_8, form="Trilu of a rank above 3")
DYNAMIC_REVERSE_SEQUENCE = Feature((8, 6), _OPERATORS, form="ReverseSequence of integers, or of a dynamic shape")
INTEGER_RELU_AND_SIGN = Feature((10, 0), _PARSER_8, form="Relu or Sign of integers")
INTEGER_EXPONENT = Feature((10, 8), _CHANGELOG, form="Pow with an integer exponent")
INTEGER_BASE = Feature((10, 12), _CHANGELOG, form="Pow with an integer base")
EINSUM_TAKEN_APART = Feature((10, 0), _PARSERS, form="Einsum with `...`, or with more than two operands")
GENERAL_EINSUM = Feature((10, 12), _CHANGELOG, form="Einsum with a diagonal, or with a partial product of over 8 axes")
PAD_AXES_AND_WRAP = Feature((10, 0), _PARSERS, form="Pad's `axes` and `wrap`")
NEGATIVE_PADS = Feature((10, 4), _parser("8.5 to 10.4"), form="Pad with a stored amount below 0")
CUMULATIVE_LAYER = Feature((10, 8), "onnx-tensorrt, whose CumSum is a loop at 8.6, 10.3 and 10.7; TensorRT, issue 3323")
SQUEEZE_OF_DYNAMIC_SHAPE = Feature(None, _parser("8.6 to 10.10"), form="Squeeze of a dynamic shape with no axes")
COMPUTED_AXES = {
    op: Feature(since, _CHANGELOG, form=f"{op} whose axes other nodes compute from constants")
    for op, since in (
        ("Slice", (10, 3)),
        ("Pad", (10, 4)),
        ("Squeeze", (10, 7)),
        ("Unsqueeze", (10, 7)),
        ("CumSum", (10, 8)),
    )
}
AXES_AT_RUN_TIME = Feature(None, _HEADER, form="Axes that are known only at run time")
INFERRED_KERNEL_SHAPE = Feature(
    (10, 4), _parser("10.3 and 10.4", "importerUtils.cpp"), form="Conv with computed weights and no `kernel_shape`"
)
RANDOM_LIKE_WEIGHTS = Feature((10, 11), _CHANGELOG, form="RandomNormalLike or RandomUniformLike of a stored tensor")
ONE_HOT_OF_SIZES = Feature(
    (10, 0), "TensorRT, issue 3706, and NVIDIA-AI-IOT/nanosam, issue 16, on 8.6", form="OneHot that decides a shape"
)
ANY_GATHER_OF_SIZES = Feature((10, 4), _HEADER, form="GatherElements or GatherND that decides a shape")
SCATTER_OF_SIZES = Feature(
    (10, 0), f"{_RAN_ON_8}; TensorRT, issue 2846", form="ScatterElements or ScatterND that decides a shape"
)
READ_UINT8_OUTPUTS = Feature(
    (10, 16), f"{_RAN_ON_8}; TensorRT-RTX 1.4 takes it", form="A uint8 output that another node reads"
)
EMPTY_OUTPUT_NAMES = Feature(
    (10, 6), _parser("10.5 and 10.6", "ModelImporter.cpp"), form="An empty name for an output that TensorRT lacks"
)
EMPTY_SLICE_AXES = Feature((10, 9), _parser("10.8 and 10.9"), form="Slice with an empty name for its axes")
EMPTY_TRANSPOSED_BIAS = Feature(
    (10, 10), _parser("10.9 and 10.10"), form="ConvTranspose with an empty name for its bias"
)

# Faults, which came with one release and may have gone with another.
IGNORES_SCATTER_ND_REDUCTION = Feature(
    (8, 5), _PARSER_8, until=(10, 0), form="ScatterND with a reduction", computes="An overwrite"
)
SHUFFLES_BRANCH_RESULTS = Feature(
    (8, 6),
    _parser("8.6", "ConditionalHelpers.cpp"),
    until=(10, 0),
    form="An If with three results or more",
    computes="At times, the results in another order",
)
SATURATES_HALF_INPUT = Feature(
    (8, 5),
    "An engine of TensorRT, built by 8.6.0 and run on an H100; assumed for 8.5",
    until=(10, 0),
    form="Q/DQ of a float16 input that no convolution or matrix product reads",
    computes="Only the largest and the lowest code",
)
LOSES_SCALE_OF_HALF_PRODUCT = Feature(
    (8, 5),
    "Engines of TensorRT, built by 8.6.0 and run on an H100; assumed for 8.5",
    until=(10, 0),
    form="Q/DQ whose result reaches a convolution or matrix product as float16",
    computes="Without the scale, if an engine is built",
)
MISPLACES_COMPUTED_SCALES = Feature(
    (10, 13),
    "An engine of TensorRT, built by TensorRT-RTX 1.6 and run on an H100",
    until=UNMENDED,
    form="DequantizeLinear with scales that are known only at run time, along another axis than the last",
    computes="With the scales along the last axis",
    in_rtx=True,
)
MISREADS_FP16_GRU = Feature(
    (10, 2), _parser("10.1 to 10.4"), until=(10, 4), form="GRU in float16", computes="`-z` in the place of `1 - z`"
)
CONFUSES_FUNCTION_INPUTS = Feature(
    (10, 0),
    _parser("10.0 to 10.8"),
    until=(10, 8),
    form="A function with a parameter that is named as a tensor outside it",
    computes="With that tensor, not the argument",
)
CROSSES_FUNCTION_INPUTS = Feature(
    (10, 8),
    "Seen in TensorRT-RTX 1.4, 1.6 and 1.7, and assumed since onnx-tensorrt 10.8 changed how a call is bound",
    until=UNMENDED,
    form="A call with an argument that is named as an earlier parameter of the function",
    computes="With that parameter's argument",
    in_rtx=True,
)
LOSES_FUNCTION_ATTRIBUTES = Feature(
    (10, 0),
    _PARSER_AND_RTX,
    until=UNMENDED,
    form="A function's attribute that has no value, is handed to another function, is read in an If, or sets a "
    "window's size, strides, dilations, `count_include_pad` or `output_padding`, or a cell's activations",
    computes="With 0 or an empty list",
    in_rtx=True,
)
FINDS_FUNCTIONS_BY_NAME = Feature(
    (10, 0),
    _PARSER_AND_RTX,
    until=UNMENDED,
    form="A function that is named as an operator, or as an earlier function of another domain or overload",
    computes="That operator or function",
    in_rtx=True,
)
HEEDS_TYPE_OF_ZERO_POINT = Feature(
    (10, 0),
    _PARSER_AND_RTX,
    until=UNMENDED,
    form="TensorRT's own Q/DQ for FP8 or INT4, with a zero point of another type",
    computes="In the zero point's type, or in INT8",
    in_rtx=True,
)
MISADDS_LOWEST_INTEGER = Feature(
    (10, 16),
    _MEASURED,
    until=UNMENDED,
    form="Add or Sub of one constant that is the lowest int32 or int64",
    computes="Negative elements stay as they are",
    in_rtx=True,
)
MISREADS_FP8_BLOCKS = Feature(
    (10, 12),
    _MEASURED,
    until=UNMENDED,
    form="FP8 weights with float scales by block",
    computes="Other numbers, or NaN",
    in_rtx=True,
)
FAILS_TO_MERGE_INT8_KERNELS = Feature((8, 5), _RAN_ON_8, until=(10, 0))
REFUSES_SHORT_CALLS = Feature(
    (10, 0), _PARSER_AND_RTX, UNMENDED, form="A call that leaves out an input or output of its function", in_rtx=True
)
REFUSES_SCATTER_ND_REDUCTION_NONE = Feature(
    (10, 0), _parser("10.0 to 10.9"), until=(10, 9), form="ScatterND with the reduction `none`"
)
REFUSES_EINSUM_BROADCAST = Feature(
    (10, 0), f"{_CHANGELOG}; engines of 8.5.3 and 8.6.0 take it", until=(10, 12), form="Einsum with broadcasting"
)
REFUSES_OUTPUT_DTYPE = Feature(
    (10, 0), _parser("10.0 to 10.10"), until=(10, 10), form="DequantizeLinear with `output_dtype`"
)
REFUSES_OUTPUT_DTYPE_WITH_ZERO_POINT = Feature(
    (10, 0), _PARSERS_TO_11, until=(11, 0), form="DequantizeLinear with `output_dtype` and a zero point"
)
REFUSES_EMPTY_INPUT_NAMES = Feature(
    (8, 5),
    _PARSERS_TO_11,
    until=UNMENDED,
    form="An empty name for an optional input, as for the bias of Conv or Gemm, or the steps of Slice",
    in_rtx=True,
)
REFUSES_RESIZE_AXES_OF_DYNAMIC_SHAPE = Feature(
    (10, 0),
    _parser("10.0 to 10.10"),
    until=UNMENDED,
    form="Resize with `axes` and stored sizes, where another axis is dynamic",
    in_rtx=True,
)
CRASHES_ON_RANGE_OF_LISTS = Feature(
    (8, 5), _PARSER_8, until=(10, 0), form="Range with a list of one number, unless all its inputs are stored integers"
)
REFUSES_RANGE_OF_LISTS = tuple(
    Feature(since, _PARSERS_TO_11, until, form="Range with a list of one number in place of a scalar")
    for since, until in (((10, 0), (10, 2)), ((10, 5), UNMENDED))
)
REFUSES_STORED_UINT8_OUTPUT = Feature(
    (8, 5),
    _parser("10.3", "WeightsContext.cpp"),
    until=UNMENDED,
    form="An output that is a stored uint8 tensor",
    in_rtx=True,
)
REFUSES_FP16_GRU = _strongly_typed((10, 2), _parser("10.0 to 10.2"), "GRU in float16")
REFUSES_MIXED_BATCH_NORMALIZATION = _strongly_typed((10, 7), _CHANGELOG, "BatchNormalization of mixed floats")
REFUSES_MIXED_POW = _strongly_typed((10, 12), f"{_parser('10.10 and 10.15')}; {_CHANGELOG}", "Pow of mixed floats")
REFUSES_HALF_LSTM_WITHOUT_STATE = _strongly_typed(
    (10, 15), _parser("10.13 and 10.15"), "A 16-bit LSTM that lacks a first state"
)
REFUSES_HALF_IS_INF_OF_ONE_SIGN = _strongly_typed(
    (10, 16), f"{_parser('10.13 and 11.0')}; TensorRT-RTX 1.4 takes it", "A 16-bit IsInf of one sign"
)
REFUSES_HALF_GEMM_FACTORS = _strongly_typed((11, 0), _PARSERS_TO_11, "A 16-bit Gemm with `alpha` or `beta`")
REFUSES_HALF_RNN_WITHOUT_STATE = _strongly_typed(UNMENDED, _PARSERS_TO_11, "A 16-bit GRU or RNN with no first state")
REFUSES_BF16_GRU = _strongly_typed(UNMENDED, _PARSERS_TO_11, "GRU in bfloat16", in_rtx=True)
REFUSES_HALF_SEQUENCE_LENGTHS = _strongly_typed(
    UNMENDED, _parser("10.0 to 10.10", "RNNHelpers.cpp"), "A 16-bit RNN, GRU or LSTM with `sequence_lens`", in_rtx=True
)
REFUSES_HALF_STFT = Feature((10, 5), _parser("10.5 to 10.10"), UNMENDED, form="STFT of 16-bit floats")

"""What the notebooks' text says of their output, and wrong answers to their exercises.

Each figure in a notebook's text must lie in a quote here, so a figure can't be written or changed without its check.
"""

import inspect
from dataclasses import dataclass

import numpy as np
import onnx

from tests.app.clicks import session_of, words
from workbench.targets.gpus import find_gpu


@dataclass(frozen=True)
class Says:
    quote: str
    shows: str = ""
    """A pattern for the output of the cells just before and after the text. For an answer, that is its own output."""
    holds: str = ""
    """An expression that is true in the kernel where the text stands. It may call this file's functions."""


def given(*quotes):
    """These figures are no results: an exercise's terms, a setting in the code, or general knowledge."""
    return [Says(quote) for quote in quotes]


def between(low, expression, high):
    return f"{low} < ({expression}) < {high}"


def default_of(function, argument):
    return inspect.signature(function).parameters[argument].default


def precision_tab(bench):
    return words(session_of(bench).topics["precision"])


def lengths(matcher, features):
    (projection,) = (each for each in matcher.graph.initializer if each.name == "projection")
    return np.linalg.norm(features @ onnx.numpy_helper.to_array(projection), axis=1)


def operations_in_a_byte(name):
    gpu = find_gpu(name)
    return 1000 * gpu.fp32 / gpu.gb_per_s


CLAIMS = {
    "1-tour": [
        Says("the **verdict** covers that **range**", r"converts as it is\.\nIt was judged for 'batch' from 1 to 16"),
        Says("errors near 10⁻⁷ are rounding", r"error is [\d.]+e-0[78].*\nNo node diverges"),
        Says("This is a real build by TensorRT-RTX", "built by tensorrt_rtx"),
        Says("with a likely low and high", r"'predicted': 0\.\d+, 'low': 0\.\d+, 'high': 0\.\d+"),
        Says("the app moves on by one node too", r"\A'/embeddings/tokens/Gather' \(Gather\)"),
        Says(
            "A `note` says why it became that, and a `limit`", r"\(MatMul\).*\n(  .*\n)*  note .*\n  layer .*\n  limit"
        ),
        Says("the opinion of NVIDIA's own parser", r"nvidia\nConstant +native +ok"),
        Says(
            "Fifty are constants, which the layers that read them take in. The other is a Cast",
            holds="sorted(each.op for each in encoder.convert() if not each.layers) == ['Cast'] + 50 * ['Constant']",
        ),
        Says("a table of 128 positions", r"\b128\b"),
        *given("0.01 means 1% off"),
    ],
    "2-importers": [
        Says("adds one Scale layer", r"  note .*\n  layer +Scale.*\n  limit"),
        Says("One node can also become several layers", "The workbench: 2 layers"),
        Says("A name such as `t1`", r"-> t1, .*\n.*add t1"),
        Says(
            "stretches axes of size 1 but never adds an axis. The workbench just stores it so. NVIDIA's parser adds a",
            r"(?s)\A(?!.*Shuffle.*NVIDIA).*parser: 3 layers.*Shuffle: reshape [^\n]* to \[1, 10\]",
        ),
        Says("not a constant, yet it is known to hold", r"output 0 .*: tensor int64\[4\] = \[batch, sequence, 2, 16\]"),
        Says("opens at this node", holds="encoder.steps[-1].node == '/blocks.0/attention/Concat'"),
        Says("make a whole chain vanish", r"dynamic .*'Concat': 1.*\n.*fixed .*'Shape': 0, 'Gather': 0, 'Concat': 0"),
        Says(
            "and then one Shuffle uses it",
            holds="[line.startswith('Shuffle') for line in digits.run_to('/Flatten').outline][-2:] == [False, True]",
        ),
        Says(
            "What depends on the mean is now computed at every call", r"layer +ElementWise: .*'mean'|'mean'.*\n +layer"
        ),
        Says("fails exactly this test", "No node diverges"),
        *given("about 200 operators, and TensorRT about 50 kinds", "axes of size 1. Guess"),
        *given("3 texts of 50 tokens", "integers below 100"),
    ],
    "3-debugging": [
        Says("TensorRT refuses it", r"\[E\].*DFT"),
        Says(
            "finds the cause and the node of each error", r"Error: .*at '/spectrum/DFT'.*\n\nError: .*at '/norm/Batch"
        ),
        Says("This one does not, and a warning says so", "Warning: The log names no release"),
        Says(
            "The log names two nodes, and there is a third",
            holds="len(explained.nodes) == 2 and len(explained.verdict.blockers) == 3 and 'ScatterND' not in log",
        ),
        Says("That a *plugin* is missing", "NVIDIA refused: .*Plugin"),
        Says("That an assertion about an attribute failed", "reduction is 'add'.*\n.*\n  NVIDIA refused: Assertion"),
        Says("BatchNormalization in training mode", "training_mode is 1"),
        Says("the refusal, the rewrite, and the layers", r"  refused .*\n  rewrite .*\n(.*\n)+    layer"),
        Says("shows what is left without it", r"DFT +unsupported.*\n.*rewritten.*\n.*rewritten"),
        Says("fails *in the same way*", r"1 node \(DFT\), with the same failure"),
        Says("The card has the answer and the fixes' warnings", r"parser builds it\.\n.*e-0[678].*\n(.*\n)+More with"),
        Says("Most models stay one file", "converts as it is"),
        Says("16 frames of sound, and gives each a probability for 4 classes", r"\(16, 4\)"),
        Says("They differ only by rounding", holds="0 < np.abs(answer - scores).max() < 1e-5"),
        Says("the three rewritten nodes", holds="sum(each.status == 'rewritten' for each in bench.convert()) == 3"),
        *given("first 8 frames", "by more than 0.05"),
    ],
    "4-extending": [
        Says("sums 33 frequency bins into 8 bands", r"constant float32\[8, 16\]\n.*constant int64\[33, 1\]"),
        Says("It converts, and it is wrong", r"rewritten\n(.*\n)+The first node to diverge is '/bands/ScatterND'"),
        Says("replaces the first try", r"Repaired .*parser builds it\.\n.*e-0[678].*\n  scatter-add"),
        Says("declare what it means in NumPy", r"\(ScatterND\): plugin"),
        Says(
            "constant ones, for which it adds none", r"note .*\n  layer +MatrixMultiply.*\n  layer +Element.*\n  output"
        ),
        Says("the workbench can build it", "<engine of"),
        Says("and the verdict says so", "converts here, but not in trtexec"),
        Says("The workbench names each", r"(?s)Add domain=.*Put `\*,`.*returned nothing.*`op` as its first parameter"),
        Says("writes a file that `trtexec` builds", holds="'parser builds it' in repr(custom.repair())"),
        *given("be 1 where the bin"),
    ],
    "5-fp16": [
        Says("An error of 1 means that the outputs are 100% off", "error is 1, past"),
        Says("as `likeness` does here", r"likeness +MatMul +0\.000\d+ +1\.0"),
        Says(
            "Three nodes fail by themselves",
            holds="list(comparison.table.query('own_error > 0.01').node) == ['square', 'total', 'length']",
        ),
        Says(
            "a value of 256 is enough, since its square is past 65,504",
            holds="255**2 < int(np.finfo(np.float16).max) == 65_504 < 256**2",
        ),
        Says(
            "a root, of about 1,300",
            holds=between(
                1200,
                "lengths(model, features).mean()",
                1400,
            ),
        ),
        Says("so `direction` can read that in FP16 again", r"error=1\.0, share=1\.0\),\s+Score\(error=0\.000"),
        Says("within a **budget**, here 1%", r"with 3 nodes kept.*unseen.*interval.*within the budget of 0\.01\."),
        Says("`details()` opens it", r"'square': Its values.*\n.*'total'.*\n.*'length': The values that it reads"),
        Says("holds this tuning already", holds="'with 3 nodes kept' in precision_tab(bench)"),
        Says("where both precisions turn up", r"fp16 +\d+\nfp32 +\d+"),
        Says(
            "several times that of the FP16 plan",
            holds=between(3, "lab.evaluate(answer).error / lab.evaluate(plan).error", 16),
        ),
        Says(
            "The length is now past 65,504",
            holds="lengths(model, answer * features).min() > 65_504",
        ),
        *given(
            "3.4 × 10³⁸ | 1.2 × 10⁻³⁸ | 7 | | FP16 | 65,504 | 6.1 × 10⁻⁵ | 3 | | BF16 | 3.4 × 10³⁸ | 1.2 × 10⁻³⁸ | 2"  # noqa: RUF001
        ),
        *given("below 0.01", "above 0.1"),
    ],
    "6-int8": [
        Says("one outlier, of 60", r"\n60 +0\.1"),
        Says("The best scale clips the outlier", "clips at 8"),
        Says(
            "with 256 training images",
            holds="len(np.load(sample_folder('digits') / 'calibration.npz')['image']) == 256",
        ),
        Says("they all give between 1% and 2%", r"minmax +0\.01.*\n.* 0\.01.*\n.* 0\.01.*\nmse +0\.01"),
        Says(
            "the default, *mse*",
            holds="default_of(bench.precision_lab, 'method') == 'mse'",
        ),
        Says("here 1% of the outputs' size", r"The budget is met\.\n.*within the budget of 0\.01\."),
        # Every kept node whose trial was within the budget has those words.
        Says(
            'then say "too near the budget"', r"(?s)\A(?!.*error of 0\.00\d+\.).*error of 0\.00\d+, too near the budget"
        ),
        Says("less than half of the work went to INT8", r"\n[1-4]\d\.\d% of the work is in INT8"),
        Says("images that neither training nor calibration saw", "597 unseen samples, the loss of top-1"),
        Says(
            "16 images with no new mistake still allow a loss of 21 points",
            holds="round(100 - 100 * 0.025 ** (1 / 16)) == 21",
        ),
        Says("Now no node needs keeping", "with 0 nodes kept"),
        Says("each product has a step in `int8`", r"(?s)(Conv +int8.*){4}Gemm +int8"),
        Says("such as the first, which quantizes the input", r"\n0 +Conv +fp32"),
        Says(
            "Both cards say that their plan is likely to be *slower*",
            holds="all('likely to be slower' in repr(each) for each in (by_size, tuning))",
        ),
        Says("It chose FP16", r"\A.*\n100\.0% of the work is in FP16"),
        Says("so it shows this one", holds="'100.0% of the work is in FP16' in precision_tab(bench)"),
        Says("wrong most of the time", holds="answer > 50"),
        Says(
            "It is not the first convolution", holds="answer != '/stem/conv/Conv' and '/stem/conv/Conv' in candidates"
        ),
        *given("just 256 evenly", "always level 0", "0.01 is one point, and 0.85 would be 85 points"),
    ],
    "7-engine": [
        Says("`correlation` is a plain convolution", r"(?s)Relu +runtime_fusion.*  Conv +correlation.*kgen"),
        Says(
            "its normalization goes with the pooling", r"  Conv +correlation.*\n.*BatchNormalization \+ Relu \+ Global"
        ),
        Says("A step with no node is a **reformat**", holds="not plan.steps[0].nodes"),
        Says("nothing runs for it", holds="not plan.steps_of('/Flatten')"),
        Says("the costliest first", holds="plan.findings[0].ms > plan.findings[1].ms"),
        Says("take the advice of the first", r"\AConvolutions .* quicker in FP16"),
        Says("All 8 groups differ", "8 of 8 groups of nodes differ"),
        Says("Just 2 are fused in another way", holds="(both.table.steps_a != both.table.steps_b).sum() == 2"),
        Says(
            "the first convolution gains a step that converts it, and that step takes the reformat's place",
            r"of no node +1 +0 .*\n.*Conv .* 1 +2 +fp32 +fp16, fp32",
        ),
        Says(
            "The weights have nearly halved",
            holds=between(0.5, "both.summary.loc['weight bytes'].iloc[1] / plan.weight_bytes", 0.6),
        ),
        Says(
            "less than a microsecond, while launching one kernel takes several",
            holds="estimate.table.roofline_ms.sum() < 0.001 and estimate.table.ms.between(0.002, 0.01).all()",
        ),
        Says("offers it as a **cure**", "Attention that is not fused.*transposed.*Apply 'respell-attention'"),
        Says("one step holds both products and the softmax", r"MatMul \+ Softmax \+ MatMul +fp16"),
        Says("less than a third of what it was", holds="3 * finding.cure.ms_after < finding.cure.ms_before"),
        Says(
            "INT8 wins, with about two thirds of FP16's time",
            holds=f"fastest.precision == 'int8' and {between(0.6, 'fastest.speed.ratio', 0.73)}",
        ),
        Says("an error between 1% and 2%", holds=f"fastest.met and {between(0.01, 'fastest.error', 0.02)}"),
        Says("joins their weights into one product", "query/MatMul.*key/MatMul|key/MatMul.*query/MatMul"),
        Says(
            "below 80, so at these sizes every step's bound is",
            holds="answer < 80 and set(estimate.table.bound) == {'memory'}",
        ),
        Says(
            "An RTX 4090 does about 80 FP32 operations",
            holds=between(75, "operations_in_a_byte('RTX 4090')", 85),
        ),
        Says(
            "At a batch of 8, FP16 saves `digits` less than 5%",
            holds="bench.estimate('Orin Nano 8GB', precision='fp16').latency['predicted']"
            " > 0.95 * bench.estimate('Orin Nano 8GB').latency['predicted']",
        ),
        *given("gets 1,024 rows at a time", "at least 1.5 times"),
    ],
    "8-jetson": [
        Says(
            "only the 4 sample texts to go by, and says that this is not conclusive", "not conclusive.\n.* on 4 samples"
        ),
        Says("None of it is a device's answer", r"no device is asked\.\n.*\n.*read from NVIDIA's sources"),
        Says(
            "With no Jetson, the CPU imitates it", "emulated on the CPU.*\n.*tuning's data.*within the tolerance 0.01"
        ),
        Says("The tuning kept no node in FP32", holds="tuned.kept.empty and 'with 0 nodes kept' in repr(tuned)"),
        Says("Read what was checked, and what was not", r"(?s)The emulated error.*No engine has run"),
        Says("JetPack 6.0 has TensorRT 8.6", r"(?s)for TensorRT 8\.6\..*  --fp16 "),
        Says("here, our one Softmax", r"--layerPrecisions=/blocks\.0/attention/Softmax:fp32 \\"),
        Says("`error` is the device's, and `predicted` the laptop's", r"(?s)failed trtexec was not found.*NaN +0\.000"),
        Says("Where an engine has run", "No engine has run"),
        Says(
            "obeys the types in the ONNX file",
            r"(?s)\A(?!.*(--fp16|--layerPrecisions)).*TensorRT 10\.3\..*--stronglyTyped",
        ),
        *given("JetPack 6.2 has TensorRT 10.3"),
    ],
    "9-decoder": [
        Says("which output feeds which input", "'past_key_values.0.key': 'present.0.key'"),
        Says("a profile for each", "judged for prefill, .*; and for decode"),
        Says("The last line is a rule for the caller", r"must agree: 'total' .* 'past\+sequence'.*\n.*b'"),
        Says("release 24.08", r"TensorRT 10\.3"),
        Says("takes the likeliest token each time", "the prompt once"),
        Says("Here it does not", "No step is past the tolerance 0.01"),
        Says(
            "The outputs' error jumps about with the token, and the cache's stays near 0.001",
            holds="(half := drift.table.query('precision == \"FP16\"')).state_error.between(0.0007, 0.0013).all()"
            " and half.error.max() > 3 * half.error.iloc[-1]",
        ),
        Says("has seen 2,000 so far", r"In FP16, the worst error of an output is 0\.02\d+, at step 99"),
        Says(
            "no number between 2,048 and 2,050, so the count sticks at 2,048, and from there the error grows",
            holds="(errors := counted.table.query('precision == \"FP16\"').state_error.to_numpy())[:48].max() == 0"
            " and (errors[48:] > errors[47:-1]).all()",
        ),
        Says("with both profiles", r"(?s)Shipped 1 stage in FP16.*--profile=0.*--profile=1"),
        Says("BF16 still chooses the same tokens", r"first past the tolerance 0\.01.*\nEvery token is onnxruntime's"),
        *given("which of 20 steps is an error first above 0.01", "8 texts at once, of up to 100 tokens"),
    ],
    "10-detector": [
        *given("gives 144 **raw boxes**"),  # The next claim checks it.
        Says("which scale the sample showed and how the raw", r"normalize=imagenet.*\nRead 'raw' as 144 centred"),
        Says("and zeros fill the rest", holds="list(whole.run()['det_scores'][0] > 0) == 5 * [True] + 3 * [False]"),
        Says("The budget lets 2% of them go missing", r"budget is met\.\n.*INT8.*unseen.*detections.*budget of 0\.02"),
        Says("too small for INT8 to make it faster", holds="tuned.speed.ratio > 0.95"),
        Says("The warning is about NVIDIA's plugin", r"(?s)Shipped 1 stage in INT8.*Warning: [^\n]*EfficientNMS_TRT"),
        Says("but `whole` finds five", holds="whole.run()['num_dets'].item() == 5"),
        Says("with a score of 0.35", holds="round(float(whole.run()['det_scores'][0, 4]), 2) == 0.35"),
    ],
}


def _loaded(text):
    return f"wb.load(onnx.parser.parse_model({text}))"


def _norm_with_inputs(*names):
    values = {"gamma": "{1, 2}", "beta": "{0, 1}", "mean": "{0, 0}", "variance": "{1, 4}"}
    inputs = "".join(f", float[2] {name}" for name in names)
    constants = ", ".join(f"float[2] {name} = {value}" for name, value in values.items() if name not in names)
    text = f"""<ir_version: 8, opset_import: ["": 17]>
        norm (float[1, 2, 4, 4] x{inputs}) => (float[1, 2, 4, 4] y) <{constants}>
        {{ y = BatchNormalization(x, gamma, beta, mean, variance) }}"""
    return _loaded(repr(text))


def _registered(kind, function):
    return f"wb.{kind}('SquaredRelu', domain='example')({function})"


# For each exercise in order, answers that someone might give, as expressions.
WRONG = {
    "1-tour": [["50", "0", "164"], ["24", "127", "129"]],
    "2-importers": [
        ["0", "1"],
        [_loaded("NORM"), _norm_with_inputs("variance"), _norm_with_inputs("mean", "variance"), "NORM"],
        ["encoder", "wb.load(folder / 'model.onnx', opt_shapes='batch=50,sequence=3')"],
    ],
    "3-debugging": [
        [
            "scores",
            "scores.copy()",
            "original.run(None, {'frames': noise})[0]",
            "bench.run({'frames': noise})['scores']",
        ],
        ["noise", "noise * 0.01", "noise[:8, :32]", "np.concatenate([noise[:8], noise[8:][::-1]])"],
        ["'/spectrum/DFT'", "'ScatterND'"],
    ],
    "4-extending": [
        [
            _registered("rewrite", "lambda op, x, *, gain: op.Relu(x) * gain"),
            _registered("rewrite", "lambda op, x, *, gain: x**2 * gain"),
            _registered("rewrite", "lambda op, x, *, gain: op.Relu(x) ** 2 * 0.5"),
            _registered("importer", "lambda x, *, gain: ops.relu(x) * x * gain"),
            "no_star",
        ],
        [
            _registered("importer", "lambda x, *, gain: ops.relu(x) * x * 0.5"),
            _registered("importer", "lambda x, *, gain: ops.relu(x) * x"),
            _registered("importer", "lambda op, x, *, gain: ops.relu(x) * x * gain"),
            _registered("importer", "no_return"),
            _registered("rewrite", "lambda op, x, *, gain: op.Relu(x) ** 2 * gain"),
        ],
    ],
    "5-fp16": [["plan", "wb.Plan('fp16')", "wb.Plan('fp32')"], ["2", "0.1", "0", "1e30"]],
    "6-int8": [["0.85", "0", "100"], ["'/stem/conv/Conv'", "'/classifier/Gemm'"]],
    "7-engine": [["3", "2"], ["80", "estimate.table.eval('flops / bytes').mean()"], ["8"]],
    "8-jetson": [["'--noTF32'", "'--fp16'", "'typed'"]],
    "9-decoder": [
        ["0", "19", "12"],
        ["profiles", "bench.decoder_profiles(100, 8)", "bench.decoder_profiles(8, 100)[:1]"],
    ],
    "10-detector": [
        ["whole", "raw.with_suppression(max_boxes=4)", "raw.with_suppression(score_threshold=0.99)"],
        ["raw", "raw.cut(outputs='/Reshape_1_output_0')", "raw.cut(before='/Concat_2')"],
    ],
}

"""INT8 and INT4 beside onnxruntime's quantizers, on the same data. onnxruntime scores every file, on unseen samples.

python benchmarks/quantizers.py ZOO [PART...]

int8      every product with weights in INT8, for minilm and resnet50
repair    minilm-int8, a dynamically quantized file, repaired with and without data
int4      the perplexity of smollm2, whose folder also holds text.npy: token ids of prose, in 128 rows of 64
fashion   the accuracy of a small classifier of Fashion-MNIST, which the script trains

Needs tokenizers 1.x, huggingface_hub, pillow, scikit-learn, sympy and Debian's dataset-fashion-mnist.
The exit status is 1 if a figure misses its target.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from precision_data import fashion_mnist, photo_crops, sentence_batches
from processes import measure
from scipy.special import log_softmax
from scoring import error_of, session_of
from sklearn.neural_network import MLPClassifier

import workbench as wb

PRODUCTS = ["Conv", "Gemm", "MatMul"]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, batches):
        self.batches = iter(batches)

    def get_next(self):
        return next(self.batches, None)


def sentences():
    batches = sentence_batches(Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")))
    return batches[:8], batches[8:]


def weighted_products(model):
    graph = onnx.load(model).graph
    weights = {tensor.name for tensor in graph.initializer}
    return [node.name for node in graph.node if node.op_type in PRODUCTS and node.input[1] in weights]


def peer_int8(model, seen, path, *, symmetric):
    """Run onnxruntime's quantizer at its defaults, or symmetrically and on only the products' operands, like ours."""
    settings = {}
    if symmetric:
        options = {"ActivationSymmetric": True, "OpTypesToExcludeOutputQuantization": PRODUCTS}
        settings = {"per_channel": True, "extra_options": options, "nodes_to_quantize": weighted_products(model)}
    if (proto := onnx.load(model)).opset_import[0].version < 13:  # Scales by channel came with it.
        proto = onnx.version_converter.convert_version(proto, 13)
    quantization.quantize_static(proto, path, Reader(seen), **settings)
    return path


def peer_int4(model, path, exclude=()):
    quantizer = MatMulNBitsQuantizer(onnx.load(model), block_size=64, is_symmetric=True, nodes_to_exclude=list(exclude))
    quantizer.process()
    onnx.save(quantizer.model.model, path)
    return path


def all_in_int8(folder, seen, unseen, scratch, target):
    model = folder / "model.onnx"
    path = scratch / "int8.onnx"
    wb.load(model, folder / "inputs.npz").precision_lab(seen, validation=seen).export("int8", path)
    graph = onnx.load(path).graph
    weighted = weighted_products(model)
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    lowered = sum(node.name in weighted and set(node.input[:2]) <= dequantized for node in graph.node)
    error = error_of(session_of(path), model, unseen)
    default, symmetric = (
        error_of(session_of(peer_int8(model, seen, path, symmetric=each)), model, unseen) for each in (False, True)
    )
    print(
        f"INT8, {folder.name}: {lowered} of {len(weighted)}, error {error:.3f} (target {target}); "
        f"onnxruntime {default:.3f} by default, {symmetric:.3f} symmetric"
    )
    return error <= target and lowered == len(weighted)


def int8(zoo, scratch):
    crops = [{"pixel_values": batch} for batch in np.split(photo_crops(64, seed=0)["pixel_values"], 8)]
    text = all_in_int8(zoo / "minilm", *sentences(), scratch, 0.05)
    return all_in_int8(zoo / "resnet50", crops, [photo_crops(16, seed=1)], scratch, 0.058) and text


def error_at_tokens(path, original, batches):
    """Return the error without the padding, where the file's coarse table of positions swamps all else."""
    got, wanted = (
        np.concatenate([session.run(None, batch)[0][batch["attention_mask"] > 0] for batch in batches])
        for session in map(session_of, (path, original))
    )
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def repair(zoo, scratch):
    seen, unseen = sentences()
    original = zoo / "minilm" / "model.onnx"
    file = zoo / "minilm-int8" / "model.onnx"
    bench = wb.load(file, file.with_name("inputs.npz"))
    path = scratch / "repaired.onnx"
    error = error_at_tokens(file, original, unseen)
    print(f"Repair, the file: {file.stat().st_size / 1e6:.0f} MB, error {error:.3f}")
    for label, data in (("without data", None), ("with data", seen)):
        bench.repair(data=data).save(path)
        plan = wb.load(path, bench.inputs).engine_plan(parser=True)
        products = set()
        for step in plan.table.itertuples():
            products.update(step.nodes if (step.kind, step.precision) == ("gemm", "int8") else ())
        lowered = sum(node.name in products for node in onnx.load(path).graph.node if node.op_type == "MatMul")
        error = error_at_tokens(path, original, unseen)
        print(f"Repair, {label}: {plan.weight_bytes / 1e6:.0f} MB of weights, {lowered} in INT8, error {error:.3f}")
    return lowered == len(weighted_products(original))


def prompt(first, ids):
    made = {
        "input_ids": ids[None],
        "attention_mask": np.ones_like(ids)[None],
        "position_ids": np.arange(ids.size)[None],
    }
    return {name: made.get(name, value) for name, value in first.items()}


def perplexity(path, first, rows):
    session = session_of(path)
    marks = []
    for ids in rows:
        (logits,) = session.run(["logits"], prompt(first, ids))
        marks.append(log_softmax(logits[0, :-1].astype(float), -1)[np.arange(ids.size - 1), ids[1:]])
    return np.exp(-np.mean(marks))


def int4(zoo, scratch):
    folder = zoo / "smollm2"
    ours = scratch / "int4.onnx"
    samples = scratch / "samples"
    model = folder / "model.onnx"
    first = dict(np.load(folder / "inputs.npz"))
    seen, unseen = np.split(np.load(folder / "text.npy"), [112])
    samples.mkdir()
    for index, ids in enumerate(seen):
        np.savez(samples / f"{index:03}.npz", **prompt(first, ids))
    tune = ["tune", model, "--inputs", folder / "inputs.npz", "--data", samples, "--precision", "int4", "-o", ours]
    cost = measure([sys.executable, "-m", "workbench", *tune, "--metric", "perplexity", "--budget", 0.15])
    sizes = [(tensor.data_type, np.prod(tensor.dims)) for tensor in onnx.load(ours).graph.initializer]
    share = sum(size for kind, size in sizes if kind == onnx.TensorProto.INT4) / sum(size for _, size in sizes)
    full = perplexity(model, first, unseen)
    rise = perplexity(ours, first, unseen) / full
    print(
        f"INT4, smollm2: {share:.0%} of the weights, perplexity times {rise:.2f} (target 1.2); "
        f"{cost.seconds:.0f} s, {cost.cpu_seconds:.0f} s of CPU, {cost.megabytes:.0f} MB"
    )
    for label, exclude in (("every product", []), ("all but the head", ["/lm_head/MatMul"])):
        theirs = perplexity(peer_int4(model, scratch / "peer.onnx", exclude), first, unseen) / full
        print(f"INT4, onnxruntime with {label}: perplexity times {theirs:.2f}")
    return rise <= 1.2 and share >= 0.75 and cost.seconds < 600 and cost.megabytes < 4000


def train_classifier(images, labels, path):
    with warnings.catch_warnings(action="ignore"):  # It is stopped before it converges.
        trained = MLPClassifier((256, 128), max_iter=8, random_state=0).fit(images, labels)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        classifier (float[N, 1024] image) => (float[N, 10] logits) {
            [first] p0 = MatMul(image, w0)  s0 = Add(p0, b0)  h0 = Relu(s0)
            [second] p1 = MatMul(h0, w1)  s1 = Add(p1, b1)  h1 = Relu(s1)
            [third] p2 = MatMul(h1, w2)  logits = Add(p2, b2)
        }""")
    for letter, arrays in (("w", trained.coefs_), ("b", trained.intercepts_)):
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, f"{letter}{n}") for n, x in enumerate(arrays))
    onnx.save(model, path)


def fashion(_, scratch):
    images, labels = fashion_mnist("train")
    tests, answers = fashion_mnist("t10k")
    model = scratch / "mlp.onnx"
    train_classifier(images, labels, model)
    seen = [{"image": batch} for batch in np.split(images[:2048], 32)]
    lab = wb.load(model, seen[0]).precision_lab(seen, validation=seen)
    files = {
        "FP32": model,
        "INT8": lab.export("int8", scratch / "int8.onnx")[0],
        "INT8, onnxruntime by default": peer_int8(model, seen, scratch / "default.onnx", symmetric=False),
        "INT8, onnxruntime symmetric": peer_int8(model, seen, scratch / "symmetric.onnx", symmetric=True),
        "INT4": lab.export("int4", scratch / "int4.onnx")[0],
        "INT4, onnxruntime": peer_int4(model, scratch / "peer.onnx"),
    }
    chosen = {label: session_of(path).run(None, {"image": tests})[0].argmax(1) for label, path in files.items()}
    accuracy = {label: (each == answers).mean() for label, each in chosen.items()}
    for label, each in chosen.items():
        print(f"Fashion-MNIST, {label}: top-1 {accuracy[label]:.2%}, {(each != chosen['FP32']).sum()} answers changed")
    return accuracy["FP32"] - min(accuracy["INT8"], accuracy["INT4"]) <= 0.005


def main():
    parts = {part.__name__: part for part in (int8, repair, int4, fashion)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    arguments = parser.parse_args()
    met = []
    logging.disable(logging.WARNING)
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            met.append(parts[name](arguments.zoo, Path(scratch)))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())

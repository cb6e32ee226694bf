"""Write a sound classifier that onnxruntime runs and TensorRT refuses. Its weights are random. Needs onnx.

/spectrum/DFT              an operator that TensorRT lacks
/bands/ScatterND           an operator that it has, but not with a reduction
/norm/BatchNormalization   a layer that was exported in training mode
"""

from pathlib import Path

import numpy as np
import onnx
import onnx.parser

HERE = Path(__file__).parent
FRAMES, SAMPLES, BINS, BANDS, CLASSES = 16, 64, 33, 8, 4

GRAPH = f"""
<ir_version: 8, opset_import: ["": 17]>
sound_classifier (float[{FRAMES}, {SAMPLES}] frames) => (float[{FRAMES}, {CLASSES}] scores) {{
    ["/spectrum/Mul"] windowed = Mul(frames, window)
    ["/spectrum/Unsqueeze"] signal = Unsqueeze(windowed, last_axis)
    ["/spectrum/DFT"] spectrum = DFT<axis = 1, onesided = 1>(signal)
    ["/spectrum/ReduceSumSquare"] power = ReduceSumSquare<axes = [2], keepdims = 0>(spectrum)
    ["/bands/Transpose"] by_bin = Transpose<perm = [1, 0]>(power)
    ["/bands/ScatterND"] by_band = ScatterND<reduction = "add">(noise_floor, band_of_bin, by_bin)
    ["/bands/Transpose_1"] energy = Transpose<perm = [1, 0]>(by_band)
    ["/bands/Log"] loudness = Log(energy)
    ["/norm/BatchNormalization"] features, new_mean, new_variance =
        BatchNormalization<training_mode = 1>(loudness, scale, shift, mean, variance)
    ["/head/Gemm"] logits = Gemm(features, weight, bias)
    ["/head/Softmax"] scores = Softmax<axis = 1>(logits)
}}
"""


def main() -> None:
    random = np.random.default_rng(0)
    weights = {
        "window": np.hanning(SAMPLES),
        "noise_floor": np.full((BANDS, FRAMES), 0.01),
        "scale": random.uniform(0.5, 1.5, BANDS),
        "shift": random.normal(0, 0.1, BANDS),
        "mean": np.zeros(BANDS),
        "variance": np.ones(BANDS),
        "weight": random.normal(0, 0.5, (BANDS, CLASSES)),
        "bias": random.normal(0, 0.1, CLASSES),
    }
    constants = {name: array.astype(np.float32) for name, array in weights.items()}
    constants |= {"last_axis": np.array([2]), "band_of_bin": np.arange(BINS)[:, None] * BANDS // BINS}
    model = onnx.parser.parse_model(GRAPH)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, HERE / "model.onnx")

    time = np.arange(FRAMES * SAMPLES)
    rising_tone = np.sin(np.pi * time**2 / (2 * len(time))) + random.normal(0, 0.1, len(time))
    np.savez_compressed(HERE / "inputs.npz", frames=rising_tone.reshape(FRAMES, SAMPLES).astype(np.float32))


if __name__ == "__main__":
    main()

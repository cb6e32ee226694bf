"""The sample models and notebooks that come with the workbench, and the check of their exercises."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from workbench.support.errors import BadInput, Unavailable

SAMPLES = {
    "digits": "A small CNN trained on handwritten digits, with labelled and calibration images",
    "transformer": "A two-block text encoder with dynamic batch and sequence, whose padding mask FP16 can't hold",
    "decoder": "A small character-level language model with a KV cache",
    "detector": "A tiny detector of drawn shapes with YOLO's raw output, and pictures to run it on",
    "broken": "A model that onnxruntime runs and TensorRT refuses, for three different reasons",
}


def bundled(folder: str) -> Path:
    """Return the folder "sample_models" or "notebooks", in the package or beside it. This is the internal interface."""
    package = Path(__file__).resolve().parent
    for candidate in (package / "bundled" / folder, package.parent / folder):
        if candidate.is_dir():
            return candidate
    raise Unavailable(f"This installation lacks its '{folder}' folder.", hint="Install it again.", stage="load")


def sample_folder(name: str) -> Path:
    """Return the folder with a sample's model.onnx and inputs.npz.

    Args:
        name: "digits", "transformer", "decoder", "detector" or "broken".

    Example:
        >>> (sample_folder("digits") / "model.onnx").exists()
        True
    """
    if name not in SAMPLES:
        raise BadInput(f"There is no sample named '{name}'.", hint=f"The samples are {', '.join(SAMPLES)}.")
    return bundled("sample_models") / name


def check(answer: Any, is_right: Callable[[Any], object], hint: str) -> None:
    """Print how the answer to a notebook's exercise fares. It never raises, so that a notebook runs to its end.

    Args:
        answer: The answer, or None while there is none.
        is_right: A function that tells whether an answer is right.
        hint: What to print if it is not.

    Example:
        >>> from workbench.samples import check
        >>> check(17, lambda nodes: nodes == len(bench.convert()), "Count the steps.")
        Right.
    """
    if answer is None:
        print("Not answered yet.")
        return
    try:
        print("Right." if is_right(answer) else f"Not yet. {hint}")
    except Exception as error:
        print(f"Not yet. {hint}\n\nChecking it raised {type(error).__name__}: {error}")

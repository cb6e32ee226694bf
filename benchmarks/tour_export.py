"""The tour's own export cell, run by PyTorch with each exporter, and the tour's next cells run on what it wrote.

CI has no PyTorch, so there the tour takes a sample in place of that export.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
import numpy as np

import workbench as wb
from workbench.samples import bundled

DYNAMO = 'dynamic_shapes=[{0: "batch"}], dynamo=True'
EXPORTERS = {"dynamo": DYNAMO, "TorchScript": 'dynamic_axes={"image": {0: "batch"}}, dynamo=False'}
BATCHES = (1, 2, 16)
TOLERANCE = 1e-5

# This follows the cell, in PyTorch's environment. The cell's own folder goes when that process ends.
KEEP = f"""
import shutil, sys, numpy
shutil.copytree(scratch.name, sys.argv[1], dirs_exist_ok=True)
numpy.savez(Path(sys.argv[1], "inputs.npz"), **inputs)
for batch in {BATCHES}:
    image = torch.rand(batch, *example.shape[1:])
    numpy.savez(Path(sys.argv[1], f"{{batch}}.npz"), image=image.numpy(), scores=model(image).detach().numpy())
print("PyTorch", torch.__version__)
"""


def tour_cells():
    """Return the cell that exports, and those that use its model."""
    notebook = nbformat.read(bundled("notebooks") / "1-tour.ipynb", as_version=4)
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    (export,) = (source for source in code if DYNAMO in source)
    return export, [source for source in code if "mine." in source and source is not export]


def error_from_pytorch(bench, saved):
    (scores,) = bench.run({"image": saved["image"]}).values()
    return np.linalg.norm(scores - saved["scores"]) / np.linalg.norm(saved["scores"])


def holds(python, exporter, folder):
    export, later = tour_cells()
    program = f"import torch\ntorch.manual_seed(0)\n{export.replace(DYNAMO, EXPORTERS[exporter])}\n{KEEP}"
    print(f"{exporter}:", flush=True)
    subprocess.run([python, "-c", program, folder], check=True)
    variables = {"wb": wb, "path": folder / "mine.onnx", "inputs": folder / "inputs.npz"}
    for source in later:
        exec(source, variables)
    bench = variables["mine"]
    verdict = bench.verdict()
    errors = {batch: error_from_pytorch(bench, np.load(folder / f"{batch}.npz")) for batch in BATCHES}
    print("Nodes:", ", ".join(bench.support().op))
    print(verdict, variables["comparison"], bench.build(), sep="\n")
    print("Relative L2 error from PyTorch:", ", ".join(f"{x:.1e} at batch {batch}" for batch, x in errors.items()))
    return verdict.converts and variables["comparison"].passed and all(x < TOLERANCE for x in errors.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", nargs="?", default=sys.executable, help="a Python that has torch and onnxscript")
    arguments = parser.parse_args()
    failed = []
    for exporter in EXPORTERS:
        with tempfile.TemporaryDirectory() as folder:
            if not holds(arguments.python, exporter, Path(folder)):
                failed.append(exporter)
        print()
    print(f"The tour fails with {' and '.join(failed)}." if failed else "The tour holds with both exporters.")
    return int(bool(failed))


if __name__ == "__main__":
    os.environ["WORKBENCH_CACHE"] = "off"
    sys.exit(main())

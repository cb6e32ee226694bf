"""All the tests and benchmarks that need a GPU, in eight minutes, with the results in one JSON file.

python benchmarks/gpu.py [PART ...] [-o gpu-results.json] [--rehearse]

It starts with one Relu. If that doesn't run, it says why and stops. Each part is then a process of its own with its own
time limit, so a crash or a hang in one leaves the others to run. The exit status is 0 only if every part passed.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections import Counter
from importlib.metadata import distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))  # The checkout need not be installed.

from workbench.support.files import write_atomically  # noqa: E402
from workbench.support.json_files import finite_json  # noqa: E402

PARTS = {
    "relu": ("tests/gpu/test_relu.py", 30),
    "running": ("tests/gpu/test_on_gpu.py", 70),
    "latency": ("tests/gpu/test_latency.py", 100),
    "samples": ("tests/gpu/test_samples.py", 110),
    "layers": ("tests/gpu/test_layers.py", 80),
    "node-tests": ("tests/gpu/test_node_cases.py", 80),
}
"""Each part has its file of tests, and its limit in seconds."""
PACKAGES = ("tensorrt", "cuda", "onnx", "numpy")


def run_part(file, seconds):
    with tempfile.TemporaryDirectory() as folder:
        lines = Path(folder, "results")
        log = Path(folder, "log")
        started = time.monotonic()
        lines.touch()
        command = [sys.executable, "-m", "pytest", file, "-m", "gpu", "-q", "--tb=short", "-p", "no:cacheprovider"]
        environment = os.environ | {"GPU_RESULTS": str(lines)}
        with log.open("w") as output:
            try:
                status = subprocess.call(
                    command, stdout=output, stderr=output, cwd=ROOT, env=environment, timeout=seconds
                )
            except subprocess.TimeoutExpired:
                status = None
        part = {"seconds": round(time.monotonic() - started, 1), **merged(lines.read_text(encoding="utf-8"))}
        counts = Counter(test["outcome"] for test in part["tests"].values())
        part = {"outcome": outcome_of(status, counts), "counts": counts, **part}
        return part if part["outcome"] in ("passed", "no GPU") else part | {"log": log.read_text(errors="replace")}


def merged(lines):
    part = {"tensorrt": None, "gpu": None, "tests": {}}
    for entry in map(json.loads, lines.split("\n")[:-1]):  # A kill may have cut the last line short.
        known = part["tests"].setdefault(entry.pop("test"), {}) if "test" in entry else part
        if "figures" in entry:
            entry["figures"] = known.get("figures", {}) | entry["figures"]
        known |= entry
    return part


def outcome_of(status, counts):
    """Return a part's outcome. `status` is pytest's, or None if it was stopped."""
    if status is None:
        return "timed out"
    if status not in (0, 1) or counts["not run"] or not counts:
        return "crashed"
    return next(each for each in ("failed", "no GPU", "passed", "skipped") if counts[each])


def obstacle(relu):
    """Say why the part that runs one Relu did not pass."""
    reasons = [test["reason"] for test in relu["tests"].values() if "reason" in test]
    if not reasons:
        return f"The test of one Relu {relu['outcome']}.\n{relu.get('log', '')}"
    if relu["tensorrt"] is None:
        return f"TensorRT is missing, or does not load. {reasons[0]}"
    if relu["gpu"] is None:
        return f"{relu['tensorrt']} is installed, but no GPU can be opened. {reasons[0]}"
    return f"{relu['tensorrt']} can't run one Relu on the {relu['gpu']}. {reasons[0]}"


def latency_lines(part):
    found = [test["figures"] for test in part["tests"].values() if "measured_ms" in test.get("figures", {})]
    for each in found:
        predicted = each["predicted_ms"]
        measured = each["measured_ms"]
        yield (
            f"  {each['model']} in {each['precision']}: {predicted:.3g} ms predicted for the {each['predicted_for']}, "
            f"{measured:.3g} ms measured on the {part['gpu']}, a ratio of {predicted / measured:.2f}"
        )


def run_all(parts, path, *, rehearse=False):
    versions = {each.name: each.version for each in distributions() if each.name.lower().startswith(PACKAGES)}
    results = {"python": platform.python_version(), "system": platform.platform(), "packages": versions}
    results["parts"] = {name: {"outcome": "not run"} for name in parts}

    def save():
        write_atomically(path, json.dumps(finite_json(results), indent=1).encode())

    save()  # A path that can't be written is found before the work.
    for name, (file, seconds) in parts.items():
        results["parts"][name] = part = run_part(file, seconds)
        save()
        counts = ", ".join(f"{count} {outcome}" for outcome, count in part["counts"].items())
        print(f"{name}: {part['outcome']} ({counts}) in {part['seconds']:.0f} s", *latency_lines(part), sep="\n")
        if name == "relu" and part["outcome"] != "passed":
            results["obstacle"] = obstacle(part)
            save()
            print(results["obstacle"])
            if not rehearse:
                break
    print(f"Wrote {path}")
    return int(any(part["outcome"] != "passed" for part in results["parts"].values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("-o", "--output", type=Path, default="gpu-results.json")
    parser.add_argument("--rehearse", action="store_true", help="go on with no GPU: each test goes as far as it can")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"There is no part {', '.join(sorted(unknown))}.")
    sys.stdout.reconfigure(line_buffering=True)
    names = ["relu", *(arguments.parts or PARTS)]
    return run_all({name: PARTS[name] for name in names}, arguments.output, rehearse=arguments.rehearse)


if __name__ == "__main__":
    sys.exit(main())

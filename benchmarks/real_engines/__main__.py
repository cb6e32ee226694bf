"""Holds verdicts and repairs to the engines of a real TensorRT, on a machine that need not have the workbench.

    python -m benchmarks.real_engines ask TARGET FOLDER [--match TEXT]
    python benchmarks/real_engines/engines.py PACKAGE FOLDER/jobs.xz ANSWERS      (on the machine with the GPU)
    python -m benchmarks.real_engines judge FOLDER ANSWERS...

The models are those of the releases' limits and of the known faults, and ONNX's node tests: each as it is, with
constants, and in FP16. A job is a model as it is, or a stage of its repair as it would ship. One of each kind comes
first, so that a run that is cut short has tried the most. `judge` fails if an engine belies a green or a repair.
"""

import argparse
import os
import pickle
import re
import sys
from collections import Counter, defaultdict
from itertools import chain, zip_longest
from pathlib import Path

import onnx

from benchmarks.real_engines.engines import read, unpacked, write
from benchmarks.real_engines.trials import trial_of
from benchmarks.releases import variants
from tests.faults.cases import CASES
from tests.node_cases import NodeCase, node_cases
from tests.targets.rows import ROWS


def models():
    """Give each model with its ranges."""
    for name, row in ROWS.items():
        inputs = {x.name: row.inputs[x.name] for x in row.model.graph.input}
        yield NodeCase(f"row {name}", row.model, inputs, {}), {}
    for name, case in CASES.items():
        yield NodeCase(f"fault {name}", case.model(), {}, {}), case.shapes
    for case in node_cases().values():
        for variant in variants(case):
            yield variant, {}


def in_turns(trials):
    """Return the questions by their keys, with the kinds of model taking turns."""
    kinds = defaultdict(list)
    for trial in trials:
        for job in (trial.original, *trial.repair):
            operators = frozenset(node.op_type for node in onnx.load_from_string(job.question["model"]).graph.node)
            types = frozenset(kind for kind, _, _ in job.question["feeds"].values())
            kinds[operators, types, bool(trial.objection)].append(job)
    return {job.key: job.question for job in chain.from_iterable(zip_longest(*kinds.values())) if job}


def ask(target, folder, match):
    trials = [trial_of(case, target, **ranges) for case, ranges in models() if re.search(match, case.name)]
    trials = list(filter(None, trials))
    jobs = in_turns(trials)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "trials.pickle").write_bytes(pickle.dumps(trials))
    write(folder / "jobs.xz", jobs)
    print(f"{len(trials)} models make {len(jobs)} jobs.")
    return 0


def outcome_of(job, answer):
    """Return what became of a job, and what was wrong with it if anything."""
    if "failed" in answer:
        return f"it fails to {answer['failed']}" if answer["failed"] != "crash" else "it crashes", answer["reason"]
    if "outputs" not in answer:
        return "it parses", ""
    got = unpacked(answer["outputs"])
    # A scalar's port is a vector of one, since trtexec takes no other.
    got = {name: x.reshape(()) if x.shape == (1,) and job.wanted[name].ndim == 0 else x for name, x in got.items()}
    wrong = NodeCase("", None, {}, job.wanted).mismatch(got)
    return "its values are wrong" if wrong else "its values are right", wrong


def judge(trials, answers):
    counts = Counter()
    belied = 0
    for trial in trials:
        claim = "blocked" if trial.objection else "green"
        for subject, job in ((claim, trial.original), *(("repair", each) for each in trial.repair)):
            if job.key not in answers:
                continue
            outcome, fault = outcome_of(job, answers[job.key])
            counts[subject, outcome] += 1
            if fault and subject != "blocked":
                belied += 1
                print(f"BELIED {trial.name}, {subject}: {outcome}. {' '.join(fault.split())[:300]}")
            elif (subject, outcome) == ("blocked", "its values are right"):
                print(f"RIGHT ON THIS DATA {trial.name}: {trial.objection[:200]}")
    for (subject, outcome), count in sorted(counts.items()):
        print(f"{count:5} {subject}, and {outcome}")
    print(f"TensorRT {answers['version']} belies {belied}.")
    return int(belied > 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    asking = commands.add_parser("ask")
    asking.add_argument("target")
    asking.add_argument("folder", type=Path)
    asking.add_argument("--match", default="", help="only the models whose names hold this pattern")
    judging = commands.add_parser("judge")
    judging.add_argument("folder", type=Path)
    judging.add_argument("answers", nargs="+", type=Path, help="a later file's answer replaces an earlier one's")
    arguments = parser.parse_args()
    if arguments.command == "ask":
        return ask(arguments.target, arguments.folder, arguments.match)
    answers = {key: answer for path in arguments.answers for key, answer in read(path).items()}
    return judge(pickle.loads((arguments.folder / "trials.pickle").read_bytes()), answers)


if __name__ == "__main__":
    os.environ["WORKBENCH_CACHE"] = "off"
    sys.exit(main())

"""Time every job through the commands, Python and the app, cold and warm, with its peak memory. Linux only.

python -m benchmarks.jobs ZOO [JOB ...] [--models NAME ...] [--ways WAY ...] [--runs N]

Each figure is of a whole process, with its imports. A cold one has an empty cache, and a warm one follows it with the
same cache. The peer takes turns with them, and a ratio is the median of the runs' ratios. On a busy machine, go by the
ratio of CPU times. export.py writes the models that only this benchmark uses. The peers need polygraphy and
onnx-graphsurgeon. `--models large-decoder` writes a model of 6.2 GB, and needs twice that much disk.
"""

import argparse
import sys
import tempfile
from functools import cache
from pathlib import Path
from statistics import median

from benchmarks.jobs import models, peers
from benchmarks.jobs.catalogue import JOBS
from benchmarks.jobs.ways import WAYS
from benchmarks.processes import Cost, measure

COLUMNS = ("Job", "Model", "Way", "Cold, s", "Warm, s", "MB", "Peer", "Peer, s", "Peer, MB", "Ratio", "In CPU time")


def finished(cost):
    """A status of 1 is an answer too, for a model that needs a repair. A time without an answer is no figure."""
    if cost.status not in (0, 1) or "Traceback" in cost.output or "\nerror: " in f"\n{cost.output}":
        sys.exit(cost.output)
    return cost


def own_cost(command, **environment):
    with tempfile.TemporaryDirectory() as folder:
        return finished(measure(command, folder, **environment))


def peer_cost(peer, model, way):
    if peer in JOBS:
        return own_cost(WAYS[way](JOBS[peer], model))
    with tempfile.TemporaryDirectory() as folder:
        commands = getattr(peers, peer)(model, Path(folder))
        costs = [finished(measure(command, folder, **peers.VARIABLES)) for command in commands]
    seconds = sum(cost.seconds for cost in costs)
    return Cost(seconds, sum(cost.cpu_seconds for cost in costs), max(cost.megabytes for cost in costs), 0, "")


def figures(job, model, way, runs):
    command = WAYS[way](job, model)
    cold = []
    warm = []
    theirs = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as kept:
            cold.append(own_cost(command, WORKBENCH_CACHE=kept))
            warm.append(own_cost(command, WORKBENCH_CACHE=kept))
        if job.peer and way != "app":  # The app's time includes the check that it opens with.
            theirs.append(peer_cost(job.peer, model, way))
    cells = [seconds_of(cold), seconds_of(warm), megabytes_of(cold)]
    if not theirs:
        return cells + [""] * 5
    pairs = list(zip(cold, theirs, strict=True))
    ratio = median(ours.seconds / peer.seconds for ours, peer in pairs)
    in_cpu_time = median(ours.cpu_seconds / peer.cpu_seconds for ours, peer in pairs)
    return [*cells, job.peer, seconds_of(theirs), megabytes_of(theirs), f"{ratio:.2f}", f"{in_cpu_time:.2f}"]


def seconds_of(costs):
    return f"{median(cost.seconds for cost in costs):.1f}"


def megabytes_of(costs):
    return f"{max(cost.megabytes for cost in costs):,.0f}"


def show(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("zoo", type=Path, help="holds NAME/model.onnx and NAME/inputs.npz")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--models", nargs="+", metavar="NAME", help="in place of each job's own")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - JOBS.keys():
        parser.error(f"There is no job {', '.join(sorted(unknown))}.")
    with tempfile.TemporaryDirectory() as scratch:

        @cache
        def prepared(name):
            return models.prepare(name, arguments.zoo.resolve(), Path(tempfile.mkdtemp(dir=scratch)))

        show(COLUMNS)
        show(["---"] * len(COLUMNS))
        for name in arguments.jobs or JOBS:
            job = JOBS[name]
            rows = [(model, way) for model in arguments.models or job.models for way in arguments.ways]
            rows = [(model, way) for model, way in rows if WAYS[way](job, prepared(model))]
            for model, way in rows:
                show([name, model, way, *figures(job, prepared(model), way, arguments.runs)])


if __name__ == "__main__":
    main()

"""Convert a model and build its TensorRT engine."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from workbench.cli.common import add_model_arguments, open_bench, show


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser, output="where to write the engine", rewrites=True)
    parser.add_argument("--log", action="store_true", help="print each node's log")
    parser.add_argument("--steps", action="store_true", help="print the engine's plan: its steps, and what each fused")


def run(arguments: Namespace) -> int:
    bench = open_bench(arguments, tensorrt=True)
    from workbench.core.headless import state_of
    from workbench.engines.building import engine_paths
    from workbench.trt.engine import profile_warnings

    logs = [step.log for step in bench.convert()] if arguments.log else []
    if logs and not arguments.json:
        show(arguments, "\n".join(logs), None)
    built, program = bench.build(arguments.output), state_of(bench).program()
    files = [str(path) for path in engine_paths(program, arguments.output)] if arguments.output else []
    lines = [*(f"rewritten {change}" for change in program.changes), repr(built).strip("<>")]
    data: dict[str, object] = {"files": files, "changes": [asdict(change) for change in program.changes], "log": logs}
    engines = getattr(built, "engines", [built])
    data["warnings"] = warnings = profile_warnings(engines)
    lines += warnings * (len(engines) == 1)
    if arguments.steps:
        schedule = bench.engine_plan()
        table = schedule.table.filter(["stage", "kind", "precision", "ops", "outputs"])
        lines += [table.to_string(index=False, max_colwidth=50), f"The plan has {schedule.summary}."]
        lines += [f"costs speed: {finding}" for finding in schedule.findings]
        data["steps"] = schedule.table.to_dict("records")
    show(arguments, "\n".join([*lines, *([f"Wrote {file}." for file in files] or ["Pass -o to keep it."])]), data)
    return 0

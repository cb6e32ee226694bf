"""Find the plan with the least time, or the most work in low precision, inside an error budget, and write it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.cli.common import (
    add_device_argument,
    add_force_argument,
    add_model_arguments,
    add_verbose_argument,
    build_commands,
    card_text,
    open_bench,
    show,
)
from workbench.support.cards import card_of
from workbench.support.errors import BadInput, Unavailable
from workbench.support.files import numbered, other_than

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from workbench.compile.plan import Plan

_LAB_OPTIONS = ("data", "validation", "calibration", "method", "smooth", "metric", "mask")


def configure(parser: ArgumentParser) -> None:
    add_model_arguments(parser, output="where to write the ONNX model", rewrites=True)
    add_force_argument(parser)
    add_verbose_argument(parser)
    parser.add_argument(
        "--precision",
        help="fastest, fp16, bf16, int8, fp8, int4, or a mix: int4,int8,fp16 (default: fp16, or with --gpu fastest)",
    )
    parser.add_argument("--gpu", help="the GPU to predict the time for, such as A100 or 'Orin NX 16GB'")
    parser.add_argument("--budget", type=float, default=0.01, help="the error or the loss allowed (default: 0.01)")
    add_calibration_arguments(parser)
    parser.add_argument("--save-calibration", metavar="FILE", help="write the statistics, as .npz")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--base", metavar="PLAN", help="a plan whose precisions the kept nodes, and all it names, keep")
    start.add_argument("--plan", help="score and apply this plan, with no search")
    parser.add_argument("--low-cache", action="store_true", help="give the state's inputs and outputs the low type too")
    parser.add_argument("--save-plan", metavar="FILE", help="write the plan, as JSON")
    add_device_argument(parser, "it judges the plan that is found")
    parser.add_argument("--dask", metavar="ADDRESS", help="run the sensitivity trials on this Dask scheduler")


def add_calibration_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", help="samples to calibrate and score on: .npz, .npy or a folder (default: --inputs)")
    add_prepare_argument(parser)
    parser.add_argument("--validation", metavar="DATA", help="samples to score on (default: a part of --data)")
    parser.add_argument(
        "--metric", help="bound the loss of top1, top5, cosine, perplexity, next-token, mask-iou, cer or detections"
    )
    parser.add_argument("--mask", metavar="INPUT", help="an input that is zero at padding, which is then left out")
    parser.add_argument("--method", default="mse", help="minmax, percentile, entropy or mse (default: mse)")
    parser.add_argument("--no-smooth", dest="smooth", action="store_false", help="don't move outliers into weights")
    parser.add_argument("--calibration", metavar="FILE", help="use saved statistics")


def add_prepare_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--prepare",
        metavar="HOW",
        help="for images, audio or text: settings such as 'resize=256 crop=224 normalize=imagenet' or 'rate=16000', "
        "a preprocessor_config.json or a tokenizer.json",
    )


def prepare_data(arguments: Namespace) -> None:
    """Turn the data's paths into data sets, if --prepare is given."""
    from workbench.data.datasets.dataset import dataset

    given = [name for name in ("data", "validation") if getattr(arguments, name, None)]
    if arguments.prepare and not given:
        raise BadInput("--prepare says how to prepare --data, and none is given.")
    if arguments.prepare:
        for name in given:
            setattr(arguments, name, dataset(getattr(arguments, name), arguments.prepare))


def run(arguments: Namespace) -> int:
    from workbench.precision.search.tuned import files_read_by, program_of

    prepare_data(arguments)
    precision, plan = _precision_and_plan(arguments)
    bench = open_bench(arguments)
    if arguments.device is not None:
        bench.connect(arguments.device)
    lab = bench.precision_lab(**{name: getattr(arguments, name) for name in _LAB_OPTIONS})
    goal = {"budget": arguments.budget, "gpu": arguments.gpu, "device": arguments.device}
    if plan and arguments.plan:
        tuning = lab.judge(plan, **goal)
    else:
        with ExitStack() as stack:
            executor = _dask_executor(arguments.dask, stack) if arguments.dask else None
            tuning = lab.tune(precision, base=plan, executor=executor, **goal)
    summary = card_text(arguments, card_of(tuning))
    if not tuning.met and not arguments.force:
        ending = "Nothing was written. Pass --force to write it all the same."
        show(arguments, f"{summary}\n{ending}", {**tuning.to_dict(), "model": None, "files": [], "commands": []})
        return 1
    files = [str(path) for path in tuning.save(arguments.output, force=arguments.force)] if arguments.output else []
    if arguments.save_plan:
        tuning.plan.save(other_than(arguments.save_plan, files_read_by(tuning)))
    if arguments.save_calibration:
        lab.calibration.save(other_than(arguments.save_calibration, files_read_by(tuning)))
    program = program_of(tuning)
    unwritten = f"{Path(arguments.model).stem}.tuned.onnx"
    advice, commands = build_commands([program], files or numbered(unwritten, len(program.stages)))
    ending = f"Wrote {', '.join(files)}." if files else f"Pass -o {unwritten} to write the model."
    data = {**tuning.to_dict(), "model": arguments.output, "files": files, **commands}
    show(arguments, "\n".join([summary, ending, *advice]), data)
    return int(not tuning.met)


def _precision_and_plan(arguments: Namespace) -> tuple[str, Plan | None]:
    """Return the precision to tune for, and the plan to judge or to start from."""
    from workbench.compile.plan import FASTEST, Plan, with_cache

    usual = FASTEST if arguments.gpu else "fp16"
    precision = usual if arguments.precision is None else arguments.precision
    given = arguments.plan or arguments.base
    plan = Plan.load(given) if given else None
    if arguments.low_cache:
        plan = with_cache(plan, plan.default if plan and arguments.plan else precision)
    return precision, plan


def _dask_executor(address: str, stack: ExitStack) -> Executor:
    try:
        from distributed import Client
    except ImportError:
        raise Unavailable("Dask is not installed.", hint="Install the workbench with its 'dask' extra.") from None
    try:
        client = stack.enter_context(Client(address, timeout=10))
    except (OSError, ValueError) as error:
        raise BadInput(f"No Dask scheduler answers at {address}: {error}") from None
    return client.get_executor()

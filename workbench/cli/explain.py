"""Say what a log of trtexec means, name the nodes, and judge the model for that release, GPU and shapes."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from workbench.cli.common import add_import_argument, show
from workbench.support.notes import has_error


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("log", help="a file with trtexec's output, or - to read that from stdin")
    parser.add_argument("model", nargs="?", help="the ONNX file of that run, or the engine that didn't load")
    parser.add_argument("--inputs", help=".npz, .npy or a test_data_set folder (default: seeded values)")
    parser.add_argument("--target", help="judge for this target, and not for the log's")
    parser.add_argument("--quick", action="store_true", help="don't build the whole model")
    add_import_argument(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: Namespace) -> int:
    from workbench.logs.explaining import explain

    log = sys.stdin.buffer.read() if arguments.log == "-" else Path(arguments.log)
    result = explain(log, arguments.model, inputs=arguments.inputs, target=arguments.target, quick=arguments.quick)
    show(arguments, repr(result), result.to_dict())
    verdict = result.verdict
    is_blocked = verdict is not None and (not verdict.converts or has_error(verdict.notes))
    return int(is_blocked or has_error(result.notes))

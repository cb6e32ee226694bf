"""The trtexec command that builds a stage on the target."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from workbench.check.building import StageBuild, build
from workbench.compile.names import is_fit
from workbench.compile.passes.naming import node_renames
from workbench.compile.pinning import pins_of
from workbench.compile.program import Program
from workbench.compile.stage import Stage
from workbench.compile.stage_ranges import size_inputs, stage_options
from workbench.devices.cpu import Emulation
from workbench.devices.interpreter import stage_feeds
from workbench.devices.trtexec.flags import build_flags, is_weak, plugin_libraries, ranges_of
from workbench.devices.trtexec.trtexec_io import JETSON_TOOLS
from workbench.support.errors import Unsupported
from workbench.support.notes import Note
from workbench.targets.target import Target
from workbench.trt.engine import BuildOptions

TO_ITS_FOLDER = 'CDPATH= cd -- "$(dirname -- "$0")"'


def tool_of(target: Target) -> str:
    return "tensorrt_rtx" if target.library == "rtx" else "trtexec"


def size_inputs_of(built: StageBuild) -> set[str]:
    """Return a stage's shape tensors: those that TensorRT found, or where it built nothing those that we find."""
    return size_inputs(built.stage) if built.engine is None else set(built.engine.size_inputs)


def build_script(target: Target, folders: Sequence[str], commands: Sequence[Sequence[str]]) -> str:
    """Return build.sh. `commands` has the arguments for each engine."""
    tool = tool_of(target)
    lines = [
        "#!/bin/sh",
        f"# Builds the engines for {target.title}. Run it on the device, and then check.py.",
        f"# Its arguments are passed on to {tool}. Set TRTEXEC if that is not found.",
        "set -eu",
        TO_ITS_FOLDER,
        f'PATH="$PATH:{JETSON_TOOLS}"',
        shlex.join(["mkdir", "-p", *folders]),
    ]
    for arguments in commands:
        lines += ["", " \\\n  ".join([f'"${{TRTEXEC:-{tool}}}"', *map(shlex.quote, arguments), '"$@"'])]
    return "\n".join(lines) + "\n"


def commands_for(program: Program, files: Sequence[Path]) -> tuple[list[str], list[Note]]:
    """Return the commands that build the stages as `Program.save` writes them, and what to know of them."""
    target = program.options.target
    commands = []
    notes = []
    for (stage, options), file in zip(_options_that_build(program), files, strict=True):
        if stage.on_host:
            continue
        ranges = ranges_of(options, size_inputs(stage))
        pins = pins_of(stage, target) if is_weak(target, False) else None
        renamed = node_renames(stage, pins, target).keys() & {*pins.layers, *pins.outputs} if pins else ()
        if renamed or not all(map(is_fit, ranges[0])):
            text = f"{tool_of(target)} can't be given the names in {file}. `workbench ship` changes them."
            notes.append(Note.info("no-command", text))
            continue
        try:
            flags = build_flags(target, ranges, pins, plugin_libraries(stage))
        except Unsupported as error:
            notes.append(Note.info("no-command", f"There is no command for {file}. {error.diagnostic.cause}"))
            continue
        commands.append(shlex.join([tool_of(target), f"--onnx={file}", f"--saveEngine={file.stem}.engine", *flags]))
        if pins:
            notes += pins.notes
    return commands, notes


def _options_that_build(program: Program) -> list[tuple[Stage, BuildOptions]]:
    """Only a build tells how much room a stage can have for sizes from data. One stage alone has no such sizes."""
    if len(program.stages) > 1:
        report = build(program, Emulation())
        if not report.is_refused:
            return [(each.stage, each.options) for each in report.stages]
    pairs = stage_feeds(program, program.sample)
    return [(stage, stage_options(program, stage, feeds, program.options, widen=False)) for stage, feeds in pairs]

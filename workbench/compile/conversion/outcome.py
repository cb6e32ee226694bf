"""What an importer or a rewrite has made of a node, before that becomes a step."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import onnx_ir as ir

from workbench.compile.conversion.step import Step
from workbench.rewrites.registry import Change
from workbench.support.errors import InternalError, WorkbenchError

Result = TypeVar("Result")


@dataclass
class Outcome:
    outputs: Sequence[ir.Value | None]
    inner: list[Step] = field(default_factory=list)
    refusal: WorkbenchError | None = None
    change: Change | None = None
    is_needed: bool = True
    """This is False where the target takes the node as it is, and the change serves an older opset or other data."""
    caveats: list[str] = field(default_factory=list)


def blamed_on(role: str, work: Callable[..., Result], *arguments: Any) -> Result:
    """Call `work`, and turn any error that is not one of ours into a bug of the importer or the rewrite."""
    try:
        return work(*arguments)
    except WorkbenchError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise InternalError(
            f"The {role} raised {type(error).__name__}: {error} ({Path(frame.filename).name}:{frame.lineno}).",
            hint=f"This is a bug in the {role}, not a limit of TensorRT.",
        ) from error


def as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]

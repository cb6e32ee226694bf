"""One description of what went wrong, and the exceptions that carry it."""

from __future__ import annotations

import traceback
from dataclasses import asdict, dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

Stage = Literal["load", "convert", "rewrite", "parse", "build", "run"]


@dataclass(frozen=True)
class Location:
    """A location is a node of the user's model.

    Attributes:
        node: The node's name.
        op: Its operator.
        opset: The opset of its domain, or None.
        input: The input at fault, as in `input 1 'K'`, or None.
        within: The functions and subgraphs around the node, outermost first.

    Example:
        >>> wb.load(sample_folder("broken") / "model.onnx").next_failure().diagnostic.location.op
        'DFT'
    """

    node: str
    op: str
    opset: int | None = None
    input: str | None = None
    within: tuple[str, ...] = ()

    def __str__(self) -> str:
        opset = f", opset {self.opset}" if self.opset else ""
        parts = [f"node '{self.node}' ({self.op}{opset})", self.input, *(f"in {x}" for x in reversed(self.within))]
        return ", ".join(filter(None, parts))


@dataclass(frozen=True)
class Diagnostic:
    """A diagnostic says what went wrong, where, and the way out.

    Attributes:
        stage: "load", "convert", "rewrite", "parse", "build" or "run".
        cause: What went wrong.
        hint: The way out, or empty.
        location: The node at fault, or None.
        fix: The name of a rewrite that would help, or empty.

    Example:
        >>> wb.load(sample_folder("broken") / "model.onnx").next_failure().diagnostic.stage
        'convert'
    """

    stage: Stage
    cause: str
    hint: str = ""
    location: Location | None = None
    fix: str = ""
    check: str = field(default="", compare=False, repr=False)
    """Which check found it. That is the same for one cause at several nodes, whose sentences name different things."""

    def to_dict(self) -> dict[str, Any]:
        """Return the diagnostic as plain data."""
        return {name: value for name, value in asdict(self).items() if name != "check"}

    def __str__(self) -> str:
        lines = [f"{self.location}:" if self.location else "", self.cause, self.hint and f"Hint: {self.hint}"]
        return ("\n  " if self.location else "\n").join(filter(None, lines))


class WorkbenchError(Exception):
    """This is the base of every error that the workbench raises.

    Args:
        cause: What went wrong, with the value found and the limit.
        hint: The way out. Defaults to "".
        at: In an importer, the input tensor at fault, which the message then names. By default, the node is at fault.
        fix: The name of a rewrite that would help. Defaults to "".
        stage: The step that failed, such as "load" or "build". By default, the usual one of its class.

    Attributes:
        diagnostic: A `Diagnostic`, with the `cause`, `hint`, `location` and `fix`.

    Example:
        >>> try:
        ...     wb.load("missing.onnx")
        ... except wb.WorkbenchError as error:
        ...     print(error.diagnostic.stage)
        load
    """

    stage: ClassVar[Stage] = "convert"

    def __init__(
        self, cause: str | Diagnostic, *, hint: str = "", at: Any = None, fix: str = "", stage: Stage | None = None
    ) -> None:
        if isinstance(cause, str):
            cause = Diagnostic(stage or self.stage, cause, hint, fix=fix)
        super().__init__(cause)
        self.diagnostic = cause
        self.at = at

    def located(self, location: Location) -> Self:
        """The same error at `location`, unless it already has one."""
        return type(self)(replace(self.diagnostic, location=self.diagnostic.location or location))

    def traced(self) -> Self:
        """Return the same error, with the lines that raised it as the check that found it."""
        frames = list(traceback.walk_tb(self.__traceback__))[-2:]  # The last may be a helper of many checks.
        check = " ".join(f"{frame.f_code.co_qualname}:{line}" for frame, line in frames)
        return type(self)(replace(self.diagnostic, check=self.diagnostic.check or check))

    def __reduce__(self) -> tuple[type[Self], tuple[Diagnostic]]:
        return type(self), (self.diagnostic,)


class BadInput(WorkbenchError):
    """A file, array or argument from the user can't be used."""

    stage: ClassVar[Stage] = "load"


class InvalidModel(BadInput):
    """The model breaks ONNX's rules. It takes the arguments of `WorkbenchError`.

    Example:
        >>> error = wb.InvalidModel("The axis is 3, but the input has 2.", hint="Export the model again.")
    """

    stage = "convert"


class Unsupported(WorkbenchError):
    """The model is valid, but TensorRT can't take it. It takes the arguments of `WorkbenchError`.

    Example:
        >>> error = wb.Unsupported("K is 5000, but at most 3840 are selected.", hint="Lower K.")
    """


class CheckFailed(Unsupported):
    """A result fails its check, and so is not written unless the user forces that.

    Example:
        >>> try:
        ...     lab.judge("int8", budget=0.0001).save("int8.onnx")
        ... except wb.CheckFailed:
        ...     print(Path("int8.onnx").exists())
        False
    """

    stage = "run"


class EngineError(WorkbenchError):
    """TensorRT refused, crashed or gave no answer."""

    stage = "build"


class Unavailable(WorkbenchError):
    """This machine lacks what the job needs, such as TensorRT or a GPU."""

    stage = "build"


class WorkerKilled(WorkbenchError):
    """TensorRT's process was ended from outside. That says nothing of the model, so no job goes on from it."""

    stage = "build"


class Cancelled(WorkbenchError):
    """The user stopped the job."""


class InternalError(WorkbenchError):
    """A bug in the workbench, or in an importer or rewrite that the user registered."""

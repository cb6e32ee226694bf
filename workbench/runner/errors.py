"""What the runner raises."""

from __future__ import annotations


class RunError(Exception):
    """A model could not be loaded or run."""

    def __init__(self, cause: str, hint: str = "") -> None:
        super().__init__(f"{cause} {hint}".strip())
        self.cause = cause
        self.hint = hint


class InputError(RunError, ValueError):
    """The model does not take these inputs."""


class NotOnThisMachine(RunError):
    """A driver, a GPU or a DLA is missing."""


class PackageMissing(NotOnThisMachine, ImportError):
    """A package is not installed, or is too old."""


def out_of_memory(action: str) -> RunError:
    hint = "Use smaller inputs or a smaller max shape, lower the precision, or free the GPU of other work."
    return RunError(f"The GPU has too little free memory to {action}.", hint)

"""The schema of a shipped folder's manifest, as far as shipping to that folder again reads it."""

from __future__ import annotations

from pydantic import Field

from workbench.support.schemas import FileSchema


class ManifestStage(FileSchema):
    engine: str | None = None
    """The file that build.sh makes. A stage on the host has none."""


class ManifestFile(FileSchema):
    files: dict[str, str]
    """The SHA-256 of each file that shipping wrote."""
    stages: list[ManifestStage]
    configs: dict[str, str] = Field(default_factory=dict)
    """The text of each config as it was made, before any edit of the user's. An older folder has none."""

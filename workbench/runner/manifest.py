"""Reading a shipped folder's manifest on the device."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .errors import RunError

MANIFEST = "manifest.json"
FORMAT = "workbench shipment"
VERSION = 2


def read_object(path: Path) -> Any:
    """Return the object in a JSON file, or an empty one if the file holds something else."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise RunError(f"Can't read {path}: {error}.") from None
    return content if isinstance(content, dict) else {}


def read_manifest(folder: Path) -> Any:
    manifest = read_object(folder / MANIFEST)
    if (manifest.get("format"), manifest.get("version")) != (FORMAT, VERSION) or "interface" not in manifest:
        raise RunError(f"{folder / MANIFEST} is not the manifest that came with this script.")
    return manifest

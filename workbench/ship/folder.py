"""Writing a shipped folder: all of it or nothing, and never over a file that an earlier shipment did not write."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from workbench.runner.manifest import FORMAT, MANIFEST, VERSION
from workbench.ship.config_edits import EditDoesNotFit, with_edits
from workbench.support.errors import BadInput
from workbench.support.files import other_than
from workbench.support.json_files import finite_json, reading_json
from workbench.support.notes import Note

_HINT = "Move it away, or ship to another folder."


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def earlier_manifest(folder: Path) -> dict[str, Any]:
    """Return the files and stages of the folder's manifest, or {} if it has none. Raise if it can't be shipped to."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise BadInput(f"{folder} is not a folder.", hint=_HINT)
    path = _inside(folder, MANIFEST)
    return _read_manifest(path) if os.path.lexists(path) else {}


def _read_manifest(path: Path) -> dict[str, Any]:
    from workbench.ship.manifest_file import ManifestFile
    from workbench.support.schemas import require_format, validated

    with reading_json(path, "the manifest of a shipment", hint=_HINT) as manifest:
        require_format(manifest, FORMAT, VERSION)
        checksum = manifest.pop("checksum", None)
        if checksum != _checksum(manifest):
            raise BadInput(f"{path} was edited after it was shipped.", hint=_HINT)
        return validated(ManifestFile, manifest).model_dump()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yield an empty folder to write the new files in, on the same disk."""
    try:
        with ExitStack() as undo:
            _make_folders(folder, undo)
            with TemporaryDirectory(prefix=".shipping-", dir=folder) as scratch:
                new = Path(scratch, "new")
                new.mkdir()
                yield new
            undo.pop_all()
    except OSError as error:
        raise BadInput(f"Can't write to {folder}: {error.strerror or error}.") from None


def carry_edits(new: Path, folder: Path, configs: Iterable[str], largest: int) -> tuple[dict[str, str], list[Note]]:
    """Make the user's edits in the new `configs` too. Return those as they were before that, and notes.

    `largest` is the greatest batch that the engines take. Raises if an edit no longer fits.
    """
    made = {name: _text(new / name) for name in configs}
    notes = []
    for name, shipped in earlier_manifest(folder).get("configs", {}).items():
        path = _inside(folder, name)
        edited = _text(path) if path.is_file() else shipped
        if edited.splitlines() == shipped.splitlines():
            continue
        try:
            if name not in made:
                raise EditDoesNotFit("What ships now has no such config.")
            is_triton = name.endswith(".pbtxt")
            text = with_edits(shipped, edited, made[name], is_triton=is_triton, largest=largest)
        except EditDoesNotFit as error:
            hint = "Nothing was written. Mend the edit, or move the file away and make your edits again in the new one."
            raise BadInput(f"Your edits to {path} no longer fit. {error}", hint=hint) from None
        (new / name).write_bytes(text.encode(errors="surrogateescape"))
        notes.append(Note.info("edits-kept", f"Your edits to {name} are kept."))
    return made, notes


def _text(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape")


def install(new: Path, folder: Path, manifest: Mapping[str, Any], protected: Iterable[Path]) -> list[Path]:
    """Add the manifest to what `staging` gave, move it all into place, and return the files."""
    files = {path.relative_to(new).as_posix(): sha256_of(path) for path in sorted(new.rglob("*")) if path.is_file()}
    # A release that can't carry edits over must see them as edits.
    files |= {name: hashlib.sha256(text.encode()).hexdigest() for name, text in manifest["configs"].items()}
    manifest = finite_json({"format": FORMAT, "version": VERSION, **manifest, "files": files})
    (new / MANIFEST).write_text(json.dumps({**manifest, "checksum": _checksum(manifest)}, indent=1) + "\n")
    old = _replaced(folder, manifest, tuple(protected))
    folders = [_inside(folder, path.relative_to(new).as_posix()) for path in new.rglob("*") if path.is_dir()]
    with ExitStack() as undo:
        for number, path in enumerate(old):
            _move(path, new.with_name(f"old-{number}"), undo)
        for each in folders:
            _make_folders(each, undo)
        for name in (*files, MANIFEST):
            _move(new / name, folder / name, undo)
        undo.pop_all()
    _prune(folder, old, folders)
    return [folder / name for name in (*files, MANIFEST)]


def _replaced(folder: Path, manifest: Mapping[str, Any], protected: tuple[Path, ...]) -> list[Path]:
    """Return the earlier shipment's files, and the engines that its build.sh made if they no longer hold."""
    earlier = earlier_manifest(folder)
    written = earlier.get("files", {})
    present = [folder / MANIFEST] if earlier else []
    for name in {**written, **manifest["files"]}:
        path = _inside(folder, name)
        if not path.exists():
            continue
        other_than(path, protected)
        if name not in written:
            raise BadInput(f"{path} exists already, and was not written by shipping.", hint=_HINT)
        if not path.is_file() or (name not in earlier["configs"] and sha256_of(path) != written[name]):
            why = " The release that shipped it kept no copy to find the edits by." if path.suffix == ".pbtxt" else ""
            raise BadInput(f"{path} was edited after it was shipped.{why}", hint=_HINT)
        present.append(path)
    stale = (_inside(folder, name) for name in sorted(_engines(earlier) - _engines(manifest)))
    return [*present, *filter(Path.is_file, stale)]


def _engines(manifest: Mapping[str, Any]) -> set[str]:
    return {stage["engine"] for stage in manifest.get("stages", ()) if stage["engine"]}


def _inside(folder: Path, name: str) -> Path:
    path = folder
    relative = PurePosixPath(name)
    if relative.is_absolute() or ".." in relative.parts or {"\\", ":"} & set(name):
        raise BadInput(f"The manifest in {folder} names '{name}', which lies outside it.", hint=_HINT)
    for part in relative.parts:
        path = path / part
        if path.is_symlink():
            raise BadInput(f"{path} is a link, and shipping writes through none.", hint=_HINT)
    return path


def _move(source: Path, destination: Path, undo: ExitStack) -> None:
    source.rename(destination)
    undo.callback(destination.rename, source)


def _make_folders(folder: Path, undo: ExitStack) -> None:
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            each.mkdir()
            undo.callback(each.rmdir)


def _prune(folder: Path, removed: Iterable[Path], kept: Iterable[Path]) -> None:
    """Remove the folders that are now empty, since Triton would take one for a broken model."""
    emptied = {each for path in removed for each in (path.parent / "1", *path.parents) if folder in each.parents}
    for each in sorted(emptied - set(kept), reverse=True):
        with suppress(OSError):
            each.rmdir()


def _checksum(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()

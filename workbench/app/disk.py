"""The files of the kernel's machine: browsing, uploading, and saving without replacing any."""

from __future__ import annotations

import itertools
import math
import shutil
import tempfile
import uuid
from pathlib import Path, PureWindowsPath

import onnx_ir as ir

from workbench.app.graph_data import Json
from workbench.model.external import all_tensors
from workbench.model.reading import read_proto
from workbench.support.errors import BadInput
from workbench.support.files import numbered
from workbench.support.wording import listed

_UPLOADS = Path("uploads")
_TOGETHER = "Choose the .onnx file and its data files together."
_SUFFIXES = {
    "model": (".onnx", ".onnxtxt", ".onnxtext", ".textproto", ".pbtxt", ".pb"),
    "arrays": (".npz", ".npy", ".pb"),
    "data": (".npz", ".npy", ".txt"),
    "json": (".json",),
    "log": (".log", ".txt", ".out", ".md", ""),
}


def listing(path: str, kind: str) -> Json:
    """Return the folders and the files of that `kind` at `path`, or beside it if it is not a folder."""
    given = Path(path).expanduser().resolve()
    folder = next(each for each in (given, *given.parents) if each.is_dir())
    try:
        found = sorted((each for each in folder.iterdir() if each.name[0] != "."), key=lambda each: each.name.lower())
        folders = [{"name": f"{each.name}/", "path": str(each)} for each in found if each.is_dir()]
        files = [
            {"name": each.name, "path": short_path(each), "size": f"{math.ceil(each.stat().st_size / 1e3):,} kB"}
            for each in found
            if each.suffix.lower() in _SUFFIXES[kind] and each.is_file()
        ]
    except OSError as error:
        raise BadInput(f"Can't list {folder}: {error.strerror}.") from None
    entries = [{"name": "../", "path": str(folder.parent)}, *folders, *files]
    return {"folder": str(folder), "path": short_path(folder), "entries": entries}


def short_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def named(path: str) -> str:
    if not path.strip() or not Path(path).name:
        raise BadInput("The file has no name.")
    return path


def with_data(path: Path) -> list[Path]:
    """Return a model's path, and that of the file beside it which takes weights past 2 GB."""
    return [path, path.with_name(f"{path.name}.data")]


def unused(path: str, stages: int = 1) -> str:
    """Return `path`, unless saving there would replace a file. A click must not cost the user one."""
    files = [file for each in numbered(named(path), stages) for file in with_data(each)]
    taken = [file for file in files if file.exists()]
    if taken:
        raise BadInput(f"{taken[0]} exists already.", hint="Give another name, or delete that file first.")
    return path


def unused_folder(path: str) -> str:
    if not path.strip():
        raise BadInput("The folder has no name.")
    folder = Path(path.strip()).expanduser()
    if folder.is_dir() and any(folder.iterdir()):
        raise BadInput(f"{folder} holds files already.", hint="Give another name, or delete that folder first.")
    return path.strip()


class Uploads:
    """The files of one upload arrive in pieces, and get a folder of their own, so that none meets another's data."""

    def __init__(self) -> None:
        self._open: dict[str, tempfile.TemporaryDirectory[str]] = {}

    def begin(self) -> str:
        _UPLOADS.mkdir(exist_ok=True)
        token = uuid.uuid4().hex
        self._open[token] = tempfile.TemporaryDirectory(prefix=".", dir=_UPLOADS.absolute())
        return token

    def add(self, token: str, name: str, piece: bytes) -> None:
        with Path(self._open[token].name, PureWindowsPath(name).name).open("ab") as file:
            file.write(piece)

    def end(self, token: str, kind: str, current: str) -> Json:
        """Return the `path` for the field, which now holds `current`, and the `inputs` that came with a model."""
        with self._open.pop(token) as scratch:
            files = sorted(Path(scratch).iterdir())
            if kind != "model":
                folder = _moved(files, _new_folder(files[0].stem))
                return {"path": str(folder if files[1:] else folder / files[0].name)}
            models = [file for suffix in _SUFFIXES[kind] for file in files if file.suffix.lower() == suffix]
            if not models and _are_data_of(current, files):
                _join_upload(current, files)
                return {"path": current}
            if not models and files[1:]:
                raise BadInput(f"None of {listed(file.name for file in files)} is a model.", hint=_TOGETHER)
            models = models or files  # Loading it tells what it is instead.
            if models[1:] and models[1].suffix == models[0].suffix:
                raise BadInput(f"Both {models[0].name} and {models[1].name} are models.", hint="Upload one at a time.")
            folder = _moved(files, _new_folder(models[0].stem))
            arrays = [x for x in files if x.suffix == ".npz"]
            inputs = {"inputs": str(folder / arrays[0].name)} if len(arrays) == 1 else {}
            return {"path": str(folder / models[0].name), **inputs}


def _new_folder(name: str) -> Path:
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    folder = next(_UPLOADS / each for each in names if not (_UPLOADS / each).exists())
    folder.mkdir()
    return folder


def _are_data_of(model: str, files: list[Path]) -> bool:
    """Tell whether `model` is an upload that keeps its weights in these files."""
    if Path(model).parent.parent != _UPLOADS:
        return False
    try:
        tensors = all_tensors(ir.from_proto(read_proto(Path(model))))
        named = {Path(tensor.location).name for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}
    except (BadInput, ir.serde.SerdeError):
        return False
    return all(file.name in named for file in files)


def _join_upload(model: str, files: list[Path]) -> None:
    folder = Path(model).parent
    taken = [file.name for file in files if (folder / file.name).exists()]
    if taken:
        raise BadInput(f"{model} has a {taken[0]} already.", hint=_TOGETHER)
    _moved(files, folder)


def _moved(files: list[Path], folder: Path) -> Path:
    for file in files:
        shutil.move(file, folder / file.name)
    return folder

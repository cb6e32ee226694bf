"""Where the user's data comes from: arrays in memory, files of arrays, folders of those, or an iterable."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from workbench.data.datasets.dataset import Dataset, dataset, stream_of
from workbench.data.datasets.digests import Digests
from workbench.data.datasets.preparations import plain
from workbench.data.datasets.sources import SUFFIXES, kind_of, main_kind
from workbench.data.inputs import by_name, load_inputs, read_numpy
from workbench.model import Model
from workbench.model.reading import existing_path
from workbench.support.errors import BadInput

_NUMPY_FILES = (".npz", ".npy")
_ARRAY_FILES = (*_NUMPY_FILES, ".pb")


def is_one_set(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) or hasattr(data, "shape") or hasattr(data, "keys")


def with_images_prepared(source: Any) -> Any:
    """Return the path of images, or a list of such, as a data set that follows the model. Other data stays as it is."""
    is_paths = isinstance(source, list | tuple) and all(isinstance(each, str | os.PathLike) for each in source)
    if not (is_paths or isinstance(source, str | os.PathLike)):
        return source
    files = files_of(source)
    if any(file.suffix.lower() in _ARRAY_FILES for file in files) or main_kind(files) != "image":
        return source
    if is_paths:
        return Dataset([file for file in files if kind_of(file) == "image"], plain("image"))
    return dataset(source)


def files_of(source: Any) -> list[Path]:
    if isinstance(source, Dataset):
        return stream_of(source).paths
    if isinstance(source, list | tuple):
        return [file for each in source if isinstance(each, str | os.PathLike) for file in files_of(each)]
    if not isinstance(source, str | os.PathLike):
        return []
    path = existing_path(source)
    return sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]


def digests_of_files(source: Any) -> tuple[tuple[str, bytes], ...]:
    """Return the name and a digest of each file that the samples depend on. Data in memory has none."""
    source = with_images_prepared(source)
    if isinstance(source, Dataset):
        return stream_of(source).digests()
    if isinstance(source, list | tuple):
        paths = (each for each in source if isinstance(each, str | os.PathLike))
        return tuple(entry for path in paths for entry in digests_of_files(path))
    if not isinstance(source, str | os.PathLike):
        return ()
    root = existing_path(source)
    return Digests().of(x for x in files_of(source) if x == root or x.suffix.lower() in _ARRAY_FILES)


def array_sets(model: Model, source: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield each set of arrays by input name, after the words that tell a message where it is."""
    if isinstance(source, str | os.PathLike):
        yield from _read(model, existing_path(source))
    elif isinstance(source, Mapping) or hasattr(source, "shape"):
        yield "", by_name(model, source)
    elif isinstance(source, Iterable):
        for item in source:
            if isinstance(item, str | os.PathLike):
                yield from _read(model, existing_path(item))
            elif isinstance(item, list | tuple) and len(item) == len(model.ir.graph.inputs) + 1:  # As a DataLoader's.
                first = item[0] if isinstance(item[0], Mapping) else item[:-1]
                yield "", {**by_name(model, first), "labels": item[-1]}
            else:
                yield "", by_name(model, item)
    else:
        raise BadInput(f"Can't take samples from {type(source).__name__}.", hint="Give arrays, a path or an iterable.")


def _read(model: Model, path: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if kind_of(path) in SUFFIXES and not path.is_dir():
        raise _unprepared(path)
    if path.is_dir():
        yield from _read_folder(model, path)
    else:
        yield f" in {path.name}", by_name(model, read_numpy(path))


def _read_folder(model: Model, folder: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    entries = [entry for entry in sorted(folder.iterdir()) if not entry.name.startswith(".")]
    files = [entry for entry in entries if entry.suffix.lower() in _NUMPY_FILES]
    members = files or [entry for entry in entries if entry.is_dir()]
    if {file.stem for file in files} >= {value.name for value in model.ir.graph.inputs}:
        yield f" in {folder.name}", {file.stem: read_numpy(file) for file in files}
    elif members:
        for member in members:
            yield from _read(model, member)
    elif _holds_raw_data(entries):
        raise _unprepared(folder)
    else:
        yield f" in {folder.name}", load_inputs(model, folder).arrays


def _holds_raw_data(entries: list[Path]) -> bool:
    return all(entry.suffix != ".pb" for entry in entries) and any(kind_of(entry) in SUFFIXES for entry in entries)


def _unprepared(path: Path) -> BadInput:
    hint = "Say how to prepare them: with wb.dataset(source, prepare), --prepare, or the app's field Prepare."
    return BadInput(f"{path.name} holds images, audio or text, and not arrays.", hint=hint)

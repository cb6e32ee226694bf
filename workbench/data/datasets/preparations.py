"""The usual preparations, from a line of settings or from Hugging Face's files."""

from __future__ import annotations

import importlib
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workbench.data.datasets.image_input import NORMALIZATIONS, ImageInput
from workbench.support.errors import BadInput, Unavailable
from workbench.support.files import PathLike
from workbench.support.json_files import reading_json
from workbench.support.notes import Note
from workbench.support.wording import suggestion

_CONFIGS = ("preprocessor_config.json", "tokenizer.json")
_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}
_EXAMPLE = (
    'Write it as in "resize=256 crop=224 normalize=imagenet", or name a preprocessor_config.json or tokenizer.json.'
)
_OWN_FUNCTION = "In Python, `prepare` may be any function."


@dataclass(frozen=True)
class Preparation:
    function: Callable[..., Any]
    kind: str | None = None
    """The kind is what it takes: "image", "audio" or "text". It is None for the user's own function."""
    files: tuple[Path, ...] = ()
    """The files say how to prepare, and the first is the main one. The others need not exist."""

    @property
    def notes(self) -> tuple[Note, ...]:
        """The notes say what was done with unusual samples so far."""
        return tuple(getattr(self.function, "notes", ())) if self.kind else ()

    def fitted(self, wanted: ImageInput | None) -> tuple[Preparation, list[Note]]:
        """Return the preparation with the size, the channels and the layout of a model's input, and notes on that."""
        if self.kind != "image" or wanted is None:
            return self, []
        steps: Any = self.function
        function, notes = steps.fitted(wanted)
        return replace(self, function=function), notes

    def read_again(self) -> Preparation:
        """Return the preparation that its files describe now."""
        return _from_file(self.files[0]) if self.files else self


def preparation_of(given: Callable[[Any], Any] | PathLike) -> Preparation:
    if callable(given):
        return Preparation(given)
    if not isinstance(given, str | os.PathLike):
        raise BadInput(f"Can't prepare samples with {type(given).__name__}.", hint=_EXAMPLE)
    if isinstance(given, str) and re.match(r"\s*\w+\s*=", given) and not given.endswith(".json"):
        return _from_settings(given)
    path = Path(given).expanduser()
    file = next((each for each in (*(path / name for name in _CONFIGS), path) if each.is_file()), None)
    if file is None:
        raise BadInput(f"'{given}' is neither settings nor a file that says how to prepare samples.", hint=_EXAMPLE)
    return _from_file(file)


def plain(kind: str) -> Preparation:
    """Return the default preparation, in which images follow the model's input, and audio becomes one channel."""
    if kind not in ("image", "audio"):
        raise BadInput(f"Nothing says how to prepare {kind} files.", hint=f"{_EXAMPLE} {_OWN_FUNCTION}")
    return Preparation(_module("images").ImageSteps() if kind == "image" else _module("audio").Waveform(), kind)


def _module(name: str) -> Any:
    try:
        return importlib.import_module(f"workbench.data.datasets.{name}")
    except ModuleNotFoundError as error:
        raise Unavailable(
            f"{error.name} is not installed.", hint="Install the workbench with its 'data' extra."
        ) from None


def _from_file(file: Path) -> Preparation:
    from workbench.data.datasets.tokenizer_file import TokenizerFile
    from workbench.support.schemas import validated

    with reading_json(file, "a preparation that is supported", hint=_OWN_FUNCTION) as content:
        if validated(TokenizerFile, content).model:
            settings = file.with_name("tokenizer_config.json")
            return Preparation(_module("text").Tokens(content, _longest(settings)), "text", (file, settings))
        if not content.keys() & {"size", "do_resize", "sampling_rate"}:
            raise ValueError(f"it is neither a {' nor a '.join(_CONFIGS)}")
        name = str(content.get("image_processor_type") or content.get("feature_extractor_type") or "").lower()
        kind, module = ("audio", "audio") if "sampling_rate" in content else ("image", "images")
        try:
            return Preparation(_module(module).from_config(content, name), kind, (file,))
        except KeyError as error:
            raise ValueError(f"it lacks {error}") from None
        except (TypeError, ZeroDivisionError) as error:
            raise ValueError(f"a value is wrong ({error})") from None


def _longest(file: Path) -> float | None:
    if not file.is_file():
        return None
    from workbench.data.datasets.tokenizer_file import TokenizerConfig
    from workbench.support.schemas import validated

    with reading_json(file, "a tokenizer's settings") as content:
        return validated(TokenizerConfig, content).model_max_length


def _from_settings(text: str) -> Preparation:
    _, *parts = re.split(r"(\w+)\s*=", text.lower().replace("normalise", "normalize").replace("colour", "color"))
    found: dict[str, Any] = {}
    for key, value in zip(parts[::2], (part.strip(" ,;\t\n") for part in parts[1::2]), strict=True):
        if key not in _SETTINGS:
            raise BadInput(f"'{key}' is no setting.", hint=f"{suggestion(key, _SETTINGS)}Use {', '.join(_SETTINGS)}.")
        read, example = _SETTINGS[key]
        try:
            found[key] = read(value)
        except (ValueError, KeyError):
            raise BadInput(f"'{key}' can't be '{value}'.", hint=f"Give {example}.") from None
    if "rate" in found:
        if len(found) > 1:
            raise BadInput("'rate' is for audio, and the other settings are for images.")
        return Preparation(_module("audio").Waveform(found["rate"]), "audio")
    if "letterbox" in found and found.keys() & {"resize", "crop"}:
        raise BadInput("'letterbox' sets the size by itself.", hint="Leave out 'resize' and 'crop'.")
    if "letterbox" not in found and found.keys() & {"pad", "align"}:
        raise BadInput("'pad' and 'align' are for a letterbox.", hint="Add letterbox=640 or letterbox=auto.")
    if "normalize" in found:
        found = dict(zip(("mean", "std"), found.pop("normalize"), strict=True)) | found
    if 0 in found.get("std", ()):
        raise BadInput("'std' can't be zero.")
    if found.get("color") == "gray" and max(len(found.get(key, ())) for key in ("mean", "std")) > 1:
        raise BadInput("A gray image has one channel, so it takes one 'mean' and one 'std'.")
    return Preparation(_module("images").ImageSteps(**found), "image")


def _positive(number: Any) -> Any:
    if not 0 < number < 2**20:
        raise ValueError
    return number


def _white(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


def _size(text: str) -> Any:
    sides = tuple(_positive(int(side)) for side in text.split("x", 1))
    return sides if len(sides) > 1 else sides[0]


def _both_sides(text: str) -> Any:
    return _size(text if "x" in text else f"{text}x{text}")


def _letterbox(text: str) -> Any:
    return text if text == "auto" else _both_sides(text)


def _grey(text: str) -> float:
    if not 0 <= float(text) <= 255:
        raise ValueError
    return float(text)


def _by_channel(text: str) -> tuple[float, ...]:
    numbers = tuple(map(float, re.split(r"[,\s]+", text.strip("[]() "))))
    if len(numbers) not in (1, 3):
        raise ValueError
    return numbers


_SETTINGS: dict[str, tuple[Callable[[str], Any], str]] = {
    "resize": (_size, "the shorter side, as in 256, or height and width, as in 224x224"),
    "resample": (_FILTERS.__getitem__, ", ".join(_FILTERS)),
    "crop": (_both_sides, "a side, or height and width: 224x224"),
    "letterbox": (_letterbox, "a side, height and width as in 384x640, or auto for the model's size"),
    "pad": (_grey, "the grey around a letterboxed image, from 0 to 255"),
    "align": ({"centre": "centre", "center": "centre", "corner": "corner"}.__getitem__, "centre or corner"),
    "divide": (lambda text: _positive(float(text)), "what pixels of 0 to 255 are divided by"),
    "normalize": (NORMALIZATIONS.__getitem__, " or ".join(NORMALIZATIONS)),
    "mean": (_by_channel, "one number or three"),
    "std": (_by_channel, "one number or three"),
    "color": ({"rgb": "rgb", "bgr": "bgr", "gray": "gray", "grey": "gray"}.__getitem__, "rgb, bgr or gray"),
    "layout": ({"chw": "chw", "hwc": "hwc", "nchw": "chw", "nhwc": "hwc"}.__getitem__, "chw or hwc"),
    "white": (_white, "the value that is white in an image of more than 8 bits, as in 4095"),
    "background": ({name: name for name in ("white", "black", "none")}.__getitem__, "white, black or none"),
    "rate": (lambda text: _positive(int(text)), "the samples in a second, as in 16000"),
}

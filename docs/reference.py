"""Makes the Python part of reference.md from the docstrings: `python docs/reference.py`.

The public names are those that the public modules export, their methods, and every class that those give.
"""

from __future__ import annotations

import importlib
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import docstring_parser

import workbench as wb
from workbench import backend, samples
from workbench.support.cards import Carded
from workbench.support.files import write_atomically

PAGE = Path(__file__).with_name("reference.md")
START = "<!-- From here to the notes, this page is made from the docstrings by `python docs/reference.py`. -->"
END = "## Notes"

_INTERNAL = "This is the internal interface"
_PREFIXES = {wb: "wb", backend: "backend", samples: "samples"}
_USUAL_VARIABLES = {"Workbench": "bench", "PrecisionLab": "lab"}


@dataclass(frozen=True)
class Entry:
    """An entry is a public function, method or class, under the name that a user would type."""

    title: str
    value: Any
    owner: type | None = None

    @property
    def is_class(self) -> bool:
        return inspect.isclass(self.value)

    @cached_property
    def doc(self) -> docstring_parser.Docstring:
        return docstring_parser.parse(inspect.getdoc(self.value) or "", docstring_parser.Style.GOOGLE)

    @property
    def arguments(self) -> dict[str, str]:
        """The text under `Args:` for each name."""
        return self._described("param")

    @property
    def attributes(self) -> dict[str, str]:
        """The text under `Attributes:` for each name, or without those the docstring of each property."""
        if not self.is_class:
            return {}
        members = _own_members(self.value).items()
        properties = {name: each for name, each in members if isinstance(each, property | cached_property)}
        return self._described("attribute") or {name: _flowed(each.__doc__) for name, each in properties.items()}

    @property
    def parameters(self) -> list[inspect.Parameter]:
        """What a user passes. Only a class with `Args:` is for users to make."""
        if self.is_class and not self.arguments:
            return []
        return [each for each in inspect.signature(self.value).parameters.values() if each.name != "self"]

    @property
    def example(self) -> str:
        return "\n".join(each.description for each in self.doc.examples)

    def _described(self, kind: str) -> dict[str, str]:
        found = (each for each in self.doc.params if each.args[0] == kind)
        return {each.arg_name.lstrip("*"): _flowed(each.description) for each in found}


@cache
def entries() -> list[Entry]:
    """Return the functions of the public modules, and then each class with its methods."""
    exported = [Entry(f"{prefix}.{name}", x) for module, prefix in _PREFIXES.items() for name, x in _exports(module)]
    found = sorted((each for each in exported if not each.is_class), key=lambda each: each.value is not wb.load)
    waiting = [wb.Workbench, *(each.value for each in exported if each.is_class)]
    waiting += [kind for each in found for kind in _classes_given_by(each)]
    titles = {each.value: each.title for each in exported}
    kinds = {}
    for kind in waiting:  # The list grows as classes are met.
        if kind not in kinds:
            kinds[kind] = [Entry(titles.get(kind, kind.__name__), kind), *_methods(kind)]
            waiting += [given for each in kinds[kind] for given in _classes_given_by(each)]
    ordered = sorted(kinds, key=lambda kind: (kind is not wb.Workbench, kind.__name__))
    return [*found, *(each for kind in ordered for each in kinds[kind])]


def python_reference() -> str:
    functions = [each for each in entries() if not each.is_class and each.owner is None]
    classes = [each for each in entries() if each.is_class]
    on_bench = [each for each in entries() if each.owner is wb.Workbench]
    parts = [
        f"**Functions:** {_links(functions)}",
        f"**A workbench:** {_links(on_bench)}",
        f"**Classes:** {_links(classes)}",
        "## Functions",
        *map(_section, functions),
        "## Classes",
        *(_section(each) for each in entries() if each not in functions),
    ]
    return "\n\n".join(parts)


def current_page() -> str:
    before, start, rest = PAGE.read_text(encoding="utf-8").partition(START)
    _, end, after = rest.partition(f"\n{END}\n")
    if not (start and end):
        raise ValueError(f"reference.md lacks the line {START} or the heading {END}")
    return f"{before}{start}\n\n{python_reference()}\n{end}{after}"


def spelled(default: Any) -> str:
    """Return a default as the docstrings write it."""
    if isinstance(default, str):
        return f'"{default}"'
    return f"{default:g}" if isinstance(default, float) else repr(default).replace("<factory>", "...")


def _exports(module: Any) -> Iterator[tuple[str, Any]]:
    own = [name for name, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__]
    for name in getattr(module, "__all__", own):
        value = getattr(module, name)
        if callable(value) and _is_public(name, value):
            yield name, value


def _is_public(name: str, value: Any) -> bool:
    return not name.startswith("_") and _INTERNAL not in _flowed(value.__doc__)


def _own_members(kind: type) -> dict[str, Any]:
    """Return a class's members with those of a mixin. A base that has a section of its own is left to that."""
    mixins = [base for base in kind.__bases__ if base is Carded]
    members = {name: each for holder in (kind, *mixins) for name, each in vars(holder).items()}
    return {name: each for name, each in members.items() if _is_public(name, each)}


def _methods(kind: type) -> list[Entry]:
    if issubclass(kind, Exception):
        return []
    prefix = _USUAL_VARIABLES.get(kind.__name__, kind.__name__)
    names = [name for name, x in _own_members(kind).items() if inspect.isfunction(x) or isinstance(x, classmethod)]
    return [Entry(f"{prefix}.{name}", getattr(kind, name), kind) for name in names]


def _classes_given_by(entry: Entry) -> list[type]:
    """Return our classes that a function's result or a class's attributes are annotated with."""
    if entry.is_class:
        annotations = [_annotation_of(entry.value, name) for name in entry.attributes]
    else:
        annotations = [entry.value.__annotations__.get("return", "")]
    names = [name for each in annotations for name in re.findall(r"(?<![.\w])\w+", str(each))]
    module = inspect.getmodule(entry.value)
    kinds = []
    for name in (name for name in names if name in _homes()):
        home = module if hasattr(module, name) else importlib.import_module(_homes()[name])
        kinds.append(getattr(home, name))
    return list(filter(inspect.isclass, kinds))


def _annotation_of(kind: type, name: str) -> str:
    member = inspect.getattr_static(kind, name, None)
    if isinstance(member, property | cached_property):
        function = member.fget if isinstance(member, property) else member.func
        return function.__annotations__.get("return", "")
    return kind.__annotations__.get(name, "")


@cache
def _homes() -> dict[str, str]:
    """Return each class's module. Many are imported only for type checking, but no two have one name."""
    root = Path(wb.__file__).parent
    homes = {}
    for path in sorted(root.rglob("*.py")):
        module = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        homes |= dict.fromkeys(re.findall(r"^class ([A-Z]\w+)", path.read_text(encoding="utf-8"), re.M), module)
    return homes


def _section(entry: Entry) -> str:
    doc = entry.doc
    parts = [f"{'####' if entry.owner else '###'} `{entry.title}`"]
    if entry.parameters:
        parts.append(f"`{_signature(entry)}`")
    parts += [_flowed(each) for each in f"{doc.short_description}\n\n{doc.long_description or ''}".split("\n\n")]
    parts += [_table("Argument", entry.arguments), _table("Attribute", entry.attributes)]
    if doc.returns:
        parts.append(f"**Returns:** {_flowed(doc.returns.description)}")
    parts += [f"**Raises** `{each.type_name}`: {_flowed(each.description)}" for each in doc.raises]
    if entry.example:
        parts.append(f"```pycon\n{entry.example}\n```")
    return "\n\n".join(filter(None, parts))


def _signature(entry: Entry) -> str:
    words = []
    for each in entry.parameters:
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        bare = str(each.replace(annotation=each.empty, default=each.empty))
        words.append(bare if each.default is each.empty else f"{bare}={spelled(each.default)}")
    return f"{entry.title}({', '.join(words)})"


def _table(heading: str, rows: dict[str, str]) -> str:
    lines = [f"| `{name}` | {text.replace('|', '&#124;')} |" for name, text in rows.items()]
    return "\n".join([f"| {heading} | Meaning |", "|---|---|", *lines]) if rows else ""


def _links(listed: list[Entry]) -> str:
    return ", ".join(f"[`{each.title}`](#{each.title.replace('.', '').lower()})" for each in listed)


def _flowed(text: str | None) -> str:
    return " ".join((text or "").split())


if __name__ == "__main__":
    write_atomically(PAGE, current_page().encode())

"""A precision plan, which says what precision each node is to have."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import onnx

from workbench.compile.formats import FLOATS, FORMATS
from workbench.model.scopes import is_within
from workbench.support.errors import BadInput
from workbench.support.files import PathLike, write_atomically
from workbench.support.json_files import reading_json
from workbench.support.wording import suggestion

PRECISIONS = tuple(FORMATS)
FASTEST = "fastest"
"""In place of a precision, this asks a tuning for the least predicted time."""

_FORMAT = "workbench precision plan"
_VERSION = 2
_VERSION_WITHOUT_CACHE = 1
"""A plan with an FP32 cache is written in this version, so that earlier releases open the file."""
_RULES = ("ops", "scopes", "nodes")
_ALIASES = {"float32": "fp32", "float16": "fp16", "half": "fp16", "bfloat16": "bf16"}


def is_fastest(precision: object) -> bool:
    return isinstance(precision, str) and precision.strip().lower() == FASTEST


def precision_named(name: object) -> str:
    plain = name.strip().lower() if isinstance(name, str) else ""
    plain = _ALIASES.get(plain, plain)
    if is_fastest(name):
        raise BadInput("'fastest' is no precision, but a search.", hint="Tune for it alone, and use the tuning's plan.")
    if plain not in PRECISIONS:
        raise BadInput(f"The precision {name!r:.60} is unknown.", hint=f"Use one of {', '.join(PRECISIONS)}.")
    return plain


def precisions_named(names: str | Sequence[str]) -> list[str]:
    """Return the precisions in a list of names, or in one text with commas between them, the lowest first."""
    given = names if isinstance(names, list | tuple) and names else str(names).split(",")
    return sorted(set(map(precision_named, given)), key=PRECISIONS.index, reverse=True)


@dataclass(frozen=True)
class Plan:
    """A plan gives each node a precision: "fp32", "fp16", "bf16", "int8", "fp8" or "int4".

    A node takes the first that suits it: by its name, its scopes (innermost first), its op, the default. A quantized
    node's tensors have the next float precision in that order, so the example is INT8 in FP16.

    Args:
        default: The precision of the nodes that no rule names. Defaults to "fp32".
        ops: A precision for each operator's name. By default, none.
        scopes: A precision for each scope that the graph shows, or start of node names up to a `/` or a `.`. By
            default, none.
        nodes: A precision for each node's name. By default, none.
        cache: The type of the inputs and outputs that hold the model's state, and of the nodes that only pass it on.
            Defaults to "fp32".

    Example:
        >>> plan = wb.Plan("fp16", ops={"Conv": "int8"}).with_node("/classifier/Gemm", "fp32")
        >>> plan.save("plan.json")
        >>> wb.Plan.load("plan.json") == plan
        True
    """

    default: str = "fp32"
    _: KW_ONLY
    ops: Mapping[str, str] = field(default_factory=dict)
    scopes: Mapping[str, str] = field(default_factory=dict)
    nodes: Mapping[str, str] = field(default_factory=dict)
    cache: str = "fp32"

    def __post_init__(self) -> None:
        object.__setattr__(self, "default", precision_named(self.default))
        object.__setattr__(self, "cache", precision_named(self.cache))
        if self.cache not in FLOATS:
            raise BadInput(f"A cache can't be kept in {self.cache.upper()}.", hint=f"Use one of {', '.join(FLOATS)}.")
        for kind in _RULES:
            rules = getattr(self, kind)
            if not isinstance(rules, Mapping) or not all(isinstance(name, str) for name in rules):
                raise BadInput(f"A plan's '{kind}' must map names to precisions.")
            object.__setattr__(self, kind, {name: precision_named(value) for name, value in rules.items()})

    def __hash__(self) -> int:
        return hash((self.default, self.cache, *(frozenset(getattr(self, kind).items()) for kind in _RULES)))

    def with_node(self, node: str, precision: str | None) -> Plan:
        """Return a plan with another rule for one node.

        Args:
            node: The node's name.
            precision: Its precision, or None to leave it to the other rules.

        Example:
            >>> wb.Plan("fp16").with_node("/classifier/Gemm", "fp32").nodes
            {'/classifier/Gemm': 'fp32'}
        """
        others = {name: value for name, value in self.nodes.items() if name != node}
        return replace(self, nodes=others if precision is None else others | {node: precision})

    def save(self, path: PathLike) -> None:
        """Write the plan.

        Args:
            path: The JSON file to write.

        Example:
            >>> wb.Plan("fp16").save("plan.json")
        """
        write_atomically(path, (json.dumps(plan_content(self), indent=2) + "\n").encode())

    @classmethod
    def load(cls, path: PathLike) -> Plan:
        """Read a plan that `save` wrote, or that was written by hand.

        Args:
            path: The JSON file.

        Example:
            >>> wb.Plan("fp16").save("plan.json")
            >>> wb.Plan.load("plan.json").default
            'fp16'
        """
        from workbench.compile.plan_file import PlanFile
        from workbench.support.schemas import require_format, validated

        hint = "A plan is an object with any of default, ops, scopes, nodes and cache."
        with reading_json(path, "a precision plan", hint=hint, object_pairs_hook=_without_twins) as content:
            if not isinstance(content, dict):
                raise ValueError("it is not an object")
            header = {"format": content.pop("format", _FORMAT), "version": content.pop("version", _VERSION)}
            require_format(header, _FORMAT, _VERSION)
            file = validated(PlanFile, content)
        try:
            return cls(file.default, ops=file.ops, scopes=file.scopes, nodes=file.nodes, cache=file.cache)
        except BadInput as error:
            raise BadInput(f"{path}: {error.diagnostic.cause}", hint=error.diagnostic.hint) from None


def as_plan(plan: Plan | str) -> Plan:
    return plan if isinstance(plan, Plan) else Plan(plan)


def precisions_in(plan: Plan) -> list[str]:
    """Return the precisions that a plan names, the lowest first."""
    return precisions_named([plan.default, *(each for kind in _RULES for each in getattr(plan, kind).values())])


def plan_title(plan: Plan) -> str:
    """Return as "int8, fp16 and fp32" the precisions that a plan names."""
    *lower, highest = precisions_in(plan)
    return f"{', '.join(lower)} and {highest}" if lower else highest


def plan_content(plan: Plan) -> dict[str, Any]:
    rules = {kind: getattr(plan, kind) for kind in _RULES}
    content = {"format": _FORMAT, "version": _VERSION_WITHOUT_CACHE, "default": plan.default, **rules}
    return content if plan.cache == "fp32" else content | {"version": _VERSION, "cache": plan.cache}


def with_cache(plan: Plan | None, precision: str | Sequence[str]) -> Plan:
    """Return `plan` with its cache in the low float type of `precision`, or else of its default, or else in FP16."""
    plan = plan or Plan()
    named = [] if is_fastest(precision) else precisions_named(precision)
    candidates = (*named, plan.default)
    low_floats = (each for each in candidates if each in FLOATS and each != "fp32")
    return replace(plan, cache=next(low_floats, "fp16"))


def preferences(plan: Plan, node: str, op: str, own_scope: str) -> list[str]:
    """Return the precisions that `plan` names for a node, the most specific first."""
    scopes = sorted((scope for scope in plan.scopes if is_within(node, own_scope, scope)), key=len, reverse=True)
    found = (plan.nodes.get(node), *map(plan.scopes.get, scopes), plan.ops.get(op), plan.default)
    return [precision for precision in found if precision]


def check_names(plan: Plan, ops: Mapping[str, str], scopes: Mapping[str, str]) -> None:
    """Refuse a misspelt name, which would pass as a rule that does nothing. `ops` and `scopes` are by node."""
    for name in plan.nodes:
        if name not in ops:
            hint = suggestion(name, ops).strip()
            raise BadInput(f"The plan names the node '{name}', which the model lacks.", hint=hint)
    for op in plan.ops:
        if op not in ops.values() and not onnx.defs.has(op):
            raise BadInput(f"The plan names the unknown operator '{op}'.", hint=suggestion(op, {*ops.values()}).strip())
    for scope in plan.scopes:
        if not any(is_within(node, own, scope) for node, own in scopes.items()):
            hint = suggestion(scope, {*scopes.values()}).strip()
            raise BadInput(f"The plan names the scope '{scope}', but no node lies in it.", hint=hint)


def _without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"'{key}' is given twice, with different values")
    return found

"""What each node of a program can be lowered to, and what a plan comes to there."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import onnx_ir as ir

from workbench.compile.formats import CALIBRATED, FLOATS, FULL, Setting, Settings
from workbench.compile.plan import PRECISIONS, Plan, check_names, preferences
from workbench.compile.program import Program
from workbench.data.feedback import Feedback
from workbench.model.schemas import Schema, find_schema
from workbench.model.scopes import scopes_of
from workbench.model.structure import inner_first, is_suppression, operators_of, subgraphs, values_read
from workbench.network.dtypes import FLOAT32, Array
from workbench.precision.guards.attention_masks import carrying
from workbench.precision.guards.class_offsets import offset_guards
from workbench.precision.guards.epsilons import Epsilons
from workbench.precision.guards.flows import Flows
from workbench.precision.guards.guard import EVERY_LOW, Guard
from workbench.precision.guards.layer_norms import Norm, find_norms
from workbench.precision.guards.value_bounds import Bounds
from workbench.precision.guards.whole_numbers import whole_number_guards
from workbench.precision.kv_cache import KvCache
from workbench.rewrites.editing import user_node_of
from workbench.support.errors import BadInput
from workbench.support.notes import Note
from workbench.targets.features import HALF_SCALES
from workbench.targets.kernel_gaps import Filter, KernelGap, kernel_gap
from workbench.targets.limits import require_in_release
from workbench.targets.target import Target

READS_ANY_TYPE = ("Cast", "Shape", "Size")

_ONLY_MOVES = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_KEEP_THEIR_TYPE = ("CastLike", "DequantizeLinear", "QuantizeLinear", "Range")
_POSITIONS = ("roi", "rois", "ratio")
"""Float inputs that say where or how much, which TensorRT wants in FP32."""
_SMALLEST_EMBEDDING = 2**12
_MOST_SIZES = 8
"""A tensor this small that depends on no data is taken to hold sizes."""
_INT4_BLOCKS = (64, 128)
_BFLOAT16_OPSETS = (13, 14, 15, 16, 22)
_UNREACHED = Guard(
    EVERY_LOW, Note.info("unscored-nodes", "No scored sample runs it, so nothing shows that a low type is safe there.")
)


@dataclass(frozen=True)
class Operand:
    """An operand is an input that can be quantized."""

    position: int
    name: str
    is_weight: bool = False
    channel_axis: int | None = None
    """A weight's axis of output channels, each of which gets a scale."""
    inner_axis: int | None = None
    """A weight's axis that meets the activation's channels, if each of them meets every output channel."""


@dataclass(frozen=True)
class Site:
    """A site is a node that computes in FP32, and could be lowered."""

    name: str
    origin: str
    op: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    """The positions that take the node's float type."""
    opsets: Mapping[str, int]
    """The float precisions that it can have, each with the opset that it then needs."""
    operands: tuple[Operand, ...]

    @property
    def channel_axis(self) -> int:
        """The axis of the first input that holds its channels."""
        return 1 if self.op == "Conv" else -1

    @property
    def weight(self) -> Operand | None:
        return next((operand for operand in self.operands if operand.is_weight), None)


class Analysis:
    """The analysis finds what each node can be lowered to. Plans name the user's nodes, and a rewrite's follow them."""

    def __init__(
        self,
        program: Program,
        feedback: Feedback,
        tops: Sequence[Mapping[str, int]],
        find_idle: Callable[[], Collection[str]] = tuple,
    ) -> None:
        """Analyse `program`. `tops` are the sizes at the max of each profile.

        `find_idle` returns the nodes that no scored sample runs. It is called when the first plan is resolved.
        """
        self._find_idle = find_idle
        self.model = program.uncut
        self.target = program.options.target
        self.ops = operators_of(program.original)
        self.scopes = scopes_of(program.original)
        """The scope of each of the user's nodes, in order."""
        self.values = {name: value for stage in reversed(program.stages) for name, value in stage.values.items()}
        self.nodes = {node.name or "": node for node in inner_first(self.model.graph)}
        self.origins = {name: user_node_of(node) for name, node in self.nodes.items()}
        self.refused: set[tuple[str, str]] = set()
        """Nodes with a precision that ONNX allows them, and that they can't have."""
        self.unseen: set[tuple[str, str]] = set()
        """Those of them that are refused only since calibration never ran them."""
        self.cache = KvCache(program, feedback)
        self.from_data = self._values_from_data()
        in_engines = {inner.node for stage in program.stages for step in stage.steps for inner in step.walk()}
        sites = (self._site(node) for name, node in self.nodes.items() if name in in_engines)
        self.sites = {site.name: site for site in sites if site}
        known = {**self.values, **program.values}
        self.bounds = Bounds(list(self.nodes.values()), known, tops)
        norms = find_norms(self.nodes.values(), self.values, self.target)
        self.norms = {name: norm for name, norm in norms.items() if self.sites.keys() >= set(norm.members)}
        self._guards = self._guards_without_data(Flows(list(self.nodes.values()), known))

    @cached_property
    def idle(self) -> frozenset[str]:
        """The user's nodes that no scored sample runs, or of whose rewrite it leaves a part out."""
        return frozenset(self.sites[name].origin for name in self._find_idle() if name in self.sites)

    def constant(self, name: str | None) -> Array | None:
        return self.values[name].weights if name in self.values else None

    def allows(self, site: Site, precision: str) -> bool:
        if (site.name, precision) in self.refused or self.gap(site, precision, self.target):
            return False
        if precision in FLOATS:
            return precision in site.opsets
        weights = self.constant(site.weight.name) if site.weight else None
        if precision in CALIBRATED:
            return bool(site.operands)
        if site.weight is None or weights is None:
            return False
        # Classic TensorRT's guide has INT4 only with a scale for each block.
        return self.target.library == "rtx" or block_size(weights, site.weight) is not None

    def gap(self, site: Site, precision: str, target: Target) -> KernelGap | None:
        """Return why `target` has no fast kernel for the site. A shortcut goes by the convolution that it joins."""
        node = self.nodes[site.name]
        if site.op == "Add" and site.operands and precision in CALIBRATED:
            node = _convolution_before(node.inputs[1 - site.operands[0].position]) or node
        if node.op_type not in ("Conv", "ConvTranspose"):
            return None
        weights = self.values.get(node.inputs[1].name or "") if node.inputs[1] else None
        shape = weights.type.static_shape if weights else None
        sizes = Filter.of(node.op_type, shape, node.attributes.get_int("group", 1)) if shape else None
        return kernel_gap(target, node.op_type, precision, sizes)

    def preferences(self, plan: Plan, node: str) -> list[str]:
        return preferences(plan, node, self.ops[node], self.scopes[node])

    def settings(self, plan: Plan) -> Settings:
        check_names(plan, self.ops, self.scopes)
        named = {plan.default, plan.cache, *plan.ops.values(), *plan.scopes.values(), *plan.nodes.values()}
        require_in_release(self.target, named)
        if plan.cache != "fp32" and not self.cache.ports:
            cause = f"The plan keeps a cache in {plan.cache.upper()}, but no engine of the model has FP32 state."
            raise BadInput(cause, hint="If names don't tell which outputs feed which inputs, say it when loading.")
        ports = dict.fromkeys(self.cache.ports, plan.cache) if plan.cache != "fp32" else {}
        chosen = {name: self._setting(site, plan) for name, site in self.sites.items()}
        for name in self._isolated_moves(chosen, plan, ports):
            chosen[name] = FULL
        chosen |= dict.fromkeys(self._kept_wide_by_others(chosen), FULL)
        return Settings({name: setting for name, setting in chosen.items() if setting != FULL}, ports)

    def precisions(self, settings: Mapping[str, Setting]) -> dict[str, str]:
        """Return, for each of the user's nodes that has a site, the lowest precision among its sites."""
        found: dict[str, list[str]] = {}
        for name, site in self.sites.items():
            found.setdefault(site.origin, []).append(settings.get(name, FULL).precision)
        return {node: max(each, key=PRECISIONS.index) for node, each in found.items()}

    def lone_products(self, settings: Mapping[str, Setting]) -> dict[str, set[str]]:
        """Return the FP32 products between two casts, each with its readers.

        TensorRT fuses those casts, and lowers the weights.
        """

        def is_low(node: ir.Node | None) -> bool:
            return node is not None and settings.get(node.name or "", FULL).floats != "fp32"

        found = {}
        for name, site in self.sites.items():
            if len(site.operands) == 2 and name not in settings:
                node = self.nodes[name]
                readers = node.outputs[0].consumers()
                makers = (x.producer() for x in node.inputs[:2] if x)
                if readers and all(map(is_low, readers)) and any(map(is_low, makers)):
                    found[site.origin] = {self.origins[reader.name or ""] for reader in readers}
        return found

    def _setting(self, site: Site, plan: Plan) -> Setting:
        suited = self._suited(site, plan)
        floats = next((each for each in suited if each in FLOATS), "fp32")
        if not suited or suited[0] in FLOATS:
            return Setting(floats)
        if not self.target.has(HALF_SCALES):
            floats = "fp32"
        return Setting(floats, suited[0])

    def _suited(self, site: Site, plan: Plan) -> list[str]:
        """Return the precisions that `plan` names for a site and that suit it, the most specific first."""
        by_name = plan.nodes.get(site.origin)
        suited = [each for each in self.preferences(plan, site.origin) if self.allows(site, each)]
        for guard in self._guards_of(site):
            suited = [each for each in suited if each not in guard.barred or each == by_name]
        carries_low_cache = plan.cache != "fp32" and site.name in self.cache.carriers
        if carries_low_cache and by_name is None and self.allows(site, plan.cache):
            suited = [plan.cache]
        # A product of two activations is attention, which fuses better in floats, so it must be asked for by name.
        if len(site.operands) == 2 and site.weight is None and by_name not in CALIBRATED:
            suited = [each for each in suited if each in FLOATS]
        return suited

    def _kept_wide_by_others(self, chosen: Mapping[str, Setting]) -> Iterator[str]:
        """Yield the nodes that must follow others into FP32.

        A mask that is made in FP32 isn't clamped, and a norm is in FP16 only as a whole.
        """
        wide = (self.nodes[name] for name in self.bounds.masks if chosen.get(name, FULL).floats == "fp32")
        yield from (node.name for node in carrying(wide) if node.name in self.sites)
        for norm in self.norms.values():
            types = {chosen[name].floats for name in norm.members}
            if len(types) > 1 and "fp16" in types:
                yield from norm.members

    def guarded(self, plan: Plan, settings: Mapping[str, Setting]) -> dict[str, Note]:
        """Return the user's nodes that a guard keeps from what `plan` asks for, each with the reason."""
        found = {}
        # A tuned plan names the idle nodes, and they keep their reason.
        unnamed = replace(
            plan, nodes={x: each for x, each in plan.nodes.items() if x not in self.idle or each != "fp32"}
        )
        for name, site in self.sites.items():
            for guard in self._guards_of(site):
                able = (each for each in self.preferences(unnamed, site.origin) if self.allows(site, each))
                wanted = next(able, "fp32")
                if wanted in guard.barred and settings.get(name, FULL).precision != wanted:
                    found[site.origin] = guard.reason
        return found

    def naming_idle(self, plan: Plan, settings: Mapping[str, Setting]) -> Plan:
        """Return `plan` with its idle FP32 nodes named, so that they stay so where it is applied with other data."""
        got = self.precisions(settings)
        kept = {node: "fp32" for node, precision in got.items() if node in self.idle and precision == "fp32"}
        return replace(plan, nodes={**plan.nodes, **kept})

    def _guards_of(self, site: Site) -> list[Guard]:
        guards = self._guards.get(site.name, [])
        return [*guards, _UNREACHED] if site.origin in self.idle else guards

    def _guards_without_data(self, flows: Flows) -> dict[str, list[Guard]]:
        """Return each node's guards. Where several bar one precision, the last gives the reason."""
        epsilons = Epsilons(flows).guards
        for name in (name for norm in self.norms.values() for name in norm.members if name in epsilons):
            # In FP16 the norm is one operator, which adds its epsilon in FP32.
            epsilons[name] = replace(epsilons[name], barred=epsilons[name].barred - {"fp16"})
        suppressing = [
            node for name, node in self.nodes.items() if is_suppression(self.ops.get(self.origins[name], ""))
        ]
        kinds = (
            whole_number_guards(flows, self.bounds, self.model.graph),
            self.bounds.guards,
            epsilons,
            offset_guards(flows, suppressing, self.from_data),
        )
        found: dict[str, list[Guard]] = {}
        for guards in kinds:
            for name, guard in guards.items():
                found.setdefault(name, []).append(guard)
        return found

    def fused(self, settings: Mapping[str, Setting]) -> dict[str, Norm]:
        """Return the norms that are written as one operator, by their last node."""
        norms = self.norms.items()
        return {last: norm for last, norm in norms if all(settings.get(n, FULL).floats == "fp16" for n in norm.members)}

    def clamping(self, settings: Mapping[str, Setting]) -> list[ir.Node]:
        """Return the nodes whose mask constants are clamped."""
        return [self.nodes[name] for name in self.bounds.masks if settings.get(name, FULL).floats != "fp32"]

    def _isolated_moves(self, chosen: Mapping[str, Setting], plan: Plan, ports: Mapping[str, str]) -> set[str]:
        """Return the nodes that only move data from FP32 to FP32, where a low type would cost two casts for nothing."""

        def is_full(node: ir.Node | None) -> bool:
            return node is None or chosen.get(node.name or "", FULL).floats == "fp32"

        fed_full: list[ir.Node] = []
        seen: set[ir.Node] = set()
        for name, site in self.sites.items():
            node = self.nodes[name]
            if site.op not in _ONLY_MOVES or site.origin in plan.nodes or self._moves_cache_or_mask(node, ports):
                continue
            source = node.inputs[0]
            if source and (is_full(source.producer()) or source.producer() in seen):
                fed_full.append(node)
                seen.add(node)
        isolated: set[ir.Node] = set()
        for node in reversed(fed_full):
            if all(is_full(reader) or reader in isolated for reader in node.outputs[0].consumers()):
                isolated.add(node)
        return {node.name or "" for node in isolated}

    def _moves_cache_or_mask(self, node: ir.Node, ports: Mapping[str, str]) -> bool:
        """Tell whether a node handles a mask, or the cache whose low `ports` are given."""
        if node.name in self.bounds.masks:
            return True
        if ports and node.name in self.cache.carriers:
            return True
        return any(x and x.name in ports for x in (*node.inputs, *node.outputs))

    def _values_from_data(self) -> set[ir.Value]:
        """Return the values that depend on the elements of the model's inputs, and not only on their sizes."""
        found = set(self.model.graph.inputs)
        for node in self.nodes.values():
            start = 2 if node.op_type == "Loop" else 0  # A Loop's first two parameters are its index and its condition.
            found.update(x for body in subgraphs(node) for x in body.inputs[start:])
        for node in self.nodes.values():
            if node.op_type not in ("Shape", "Size") and not found.isdisjoint(values_read(node)):
                found.update(node.outputs)
        return found

    def _is_fp32(self, value: ir.Value | None) -> bool:
        return value is not None and value.name in self.values and self.values[value.name].type.dtype == FLOAT32

    def _is_fixed(self, node: ir.Node) -> bool:
        """Tell whether a node must keep its type.

        Constants follow their readers, arithmetic on sizes must stay exact, and a cast would part Q/DQ from its node.
        """
        if node.domain or node.op_type in (*_KEEP_THEIR_TYPE, "Shape", "Size") or any(subgraphs(node)):
            return True
        result = self.values.get(node.outputs[0].name or "")
        if result is None or result.weights is not None:
            return True
        if node.outputs[0] not in self.from_data:
            size = math.prod(result.type.static_shape or (math.inf,))
            if result.type.rank == 0 or size <= _MOST_SIZES:
                return True
        makers = (x.producer() for x in node.inputs if x)
        return any(maker and maker.op_type == "DequantizeLinear" for maker in makers)

    def _site(self, node: ir.Node) -> Site | None:
        opset = self.model.opset_imports.get("", 1)
        name = node.name or ""
        schema = find_schema("", node.op_type, opset)
        if schema is None or self._is_fixed(node):
            return None
        inputs = [
            position
            for position, value in enumerate(node.inputs)
            if self._is_fp32(value) and _takes_fp16(schema, position) and node.op_type != "Cast"
        ]
        bound = {schema.input(position).type_variable for position in inputs}
        variables = [formal.type_str for formal in schema.source.outputs]
        in_fp32 = [position for position, value in enumerate(node.outputs) if self._is_fp32(value)]
        outputs = [position for position in in_fp32 if variables[min(position, len(variables) - 1)] in bound]
        if node.op_type in ("Cast", "ConstantOfShape"):
            outputs = in_fp32
        if not (inputs or outputs) or (0 in in_fp32 and 0 not in outputs):
            return None
        opsets = {"fp32": opset, "fp16": opset} | _bfloat16_opset(node.op_type, inputs, opset)
        return Site(name, self.origins[name], node.op_type, (*inputs,), (*outputs,), opsets, self._operands(node))

    def _operands(self, node: ir.Node) -> tuple[Operand, ...]:
        if node.op_type == "Gather" and (source := node.inputs[0]) and not node.attributes.get_int("axis", 0):
            table = self.constant(source.name)
            is_embedding = table is not None and table.ndim == 2 and table.size >= _SMALLEST_EMBEDDING
            return (Operand(0, source.name or "", True, 0),) if is_embedding else ()
        if node.op_type not in ("Add", "Conv", "ConvTranspose", "Gemm", "MatMul") or not self._is_fp32(node.inputs[0]):
            return ()
        if node.op_type == "Add":
            return self._shortcut_operands(node)
        first, second = [value.name or "" for value in node.inputs[:2] if value is not None]
        is_first_weight = self.constant(first) is not None
        if self.constant(second) is None:
            return Operand(0, first, is_first_weight), Operand(1, second)
        if is_first_weight:
            return ()
        channel_axis, inner_axis = _weight_axes(node, self.values[second].type.rank)
        return Operand(0, first), Operand(1, second, True, channel_axis, inner_axis)

    def _shortcut_operands(self, node: ir.Node) -> tuple[Operand, ...]:
        """Return the shortcut of a residual sum, which fuses into its INT8 convolution only if that is INT8 too."""
        terms = [value for value in node.inputs if value is not None and value in self.from_data]
        ends = [position for position, value in enumerate(terms) if _convolution_before(value)]
        if len(terms) != 2 or not ends:
            return ()
        other = 1 - ends[0]
        return (Operand(other, terms[other].name or ""),)


def block_size(weights: Array, operand: Operand) -> int | None:
    """Return the size of INT4's blocks, or None where the weights can't be cut into blocks."""
    if operand.inner_axis is None or weights.ndim != 2:
        return None
    return next((size for size in _INT4_BLOCKS if weights.shape[operand.inner_axis] % size == 0), None)


def _takes_fp16(schema: Schema, position: int) -> bool:
    parameter = schema.input(position)
    return "tensor(float16)" in parameter.allowed and parameter.name not in _POSITIONS


def _bfloat16_opset(op: str, inputs: list[int], opset: int) -> dict[str, int]:
    """Return {"bf16": the first opset from `opset` on in which those inputs take BF16}, or {} if there is none."""
    for candidate in _BFLOAT16_OPSETS:
        version = max(opset, candidate)
        schema = find_schema("", op, version)
        if schema and all("tensor(bfloat16)" in schema.input(position).allowed for position in inputs):
            return {"bf16": max(version, 20) if op == "ConstantOfShape" else version}
    return {}


def _weight_axes(node: ir.Node, rank: int) -> tuple[int | None, int | None]:
    """Return the `channel_axis` and the `inner_axis` of a node's weights."""
    if node.op_type in ("Conv", "ConvTranspose"):
        is_grouped = node.attributes.get_int("group", 1) != 1
        if node.op_type == "Conv":
            return (0, None) if is_grouped else (0, 1)
        return (None, None) if is_grouped else (1, None)
    if rank != 2:
        return None, None
    channel_axis = 0 if node.attributes.get_int("transB", 0) else 1
    if node.attributes.get_int("transA", 0):
        return channel_axis, None
    return channel_axis, 1 - channel_axis


def _convolution_before(value: ir.Value | None) -> ir.Node | None:
    """Return the convolution whose result `value` is, perhaps normalized, if only one node reads it."""
    maker = value.producer() if value else None
    if value is None or maker is None or len(value.uses()) != 1:
        return None
    if maker.op_type == "BatchNormalization":
        return _convolution_before(maker.inputs[0])
    return maker if maker.op_type == "Conv" else None

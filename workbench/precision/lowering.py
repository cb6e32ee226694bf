"""Lowering: writing a plan's precisions into an ONNX graph, as Cast and symmetric Q/DQ."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.compile.draft import Draft, Part
from workbench.compile.formats import CALIBRATED, FORMATS, FULL, Setting, Settings
from workbench.faults.forms import PRODUCTS
from workbench.model.control import bodies_of_node
from workbench.model.parts import remove_unused
from workbench.model.schemas import onnx_dtype
from workbench.model.structure import every_node, nested_graphs, subgraphs, values_read
from workbench.network.dtypes import Array
from workbench.precision.analysis import READS_ANY_TYPE, Operand, Site
from workbench.precision.guards.attention_masks import clamped
from workbench.precision.guards.layer_norms import OPSETS, Norm
from workbench.precision.quantize.quantizers import Quantizers
from workbench.rewrites.blocks.quantized import lined_up_array
from workbench.rewrites.opsets import raise_opset
from workbench.rewrites.registry import Change
from workbench.targets.features import FAILS_TO_MERGE_INT8_KERNELS, INFERRED_KERNEL_SHAPE, OPTIONAL_ZERO_POINT

OWNER = "workbench.owner"
"""This key of a new node's metadata names the node that it was made for, or is None for a cast of an output."""
_HALF_SCALES_OPSET = 19


def apply_precisions(settings: Settings, quantizers: Quantizers, draft: Draft) -> Iterator[Change]:
    """Lower each engine's stage, as a pass. Stages keep their cuts, and hand each other the types that they did."""
    draft.parts = [part if part.on_host else Part(lower(part.model, settings, quantizers)) for part in draft.parts]
    yield Change("precision-plan", "", "The plan's precisions are written as Cast and Q/DQ nodes.")


def lower(model: ir.Model, settings: Settings, quantizers: Quantizers) -> ir.Model:
    """Return a lowered copy. Nodes and values keep their names, and all ports but a low cache's their types."""
    model = model.clone()
    lowering = _Lowering(model, settings, quantizers)
    sites = quantizers.analysis.sites
    names = {node.name or "" for node in every_node(model.graph)}
    needed = [_opset(sites[name], settings[name]) for name in names if settings.get(name, FULL) != FULL]
    needed += [OPSETS[norm.op] for last, norm in lowering.norms.items() if last in names]
    needed += [FORMATS[precision].opset for precision in settings.ports.values()]
    opset = max(needed, default=0)
    with np.errstate(over="ignore"):  # A constant that its type can't hold shows in the plan's error.
        lowering.lower_model()
    remove_unused(model)
    for graph in nested_graphs(model.graph)[1:]:
        unused = [name for name, x in graph.initializers.items() if not (x.uses() or x.is_graph_output())]
        for name in unused:
            del graph.initializers[name]
    if opset > model.opset_imports.get("", 0):
        raise_opset(model, opset)
    return model


def _opset(site: Site, setting: Setting) -> int:
    scales = _HALF_SCALES_OPSET if setting.quantized and setting.floats != "fp32" else 0
    return max(site.opsets[setting.floats], FORMATS[setting.precision].opset, scales)


def _ancestor_named(node: ir.Node, name: str) -> ir.Value:
    """Return the value `name`, which `node` must depend on."""
    pending = [x for x in node.inputs if x]
    while True:
        value = pending.pop(0)
        if value.name == name:
            return value
        if maker := value.producer():
            pending += filter(None, maker.inputs)


class _Lowering:
    """A lowering edits one model in place, node by node."""

    def __init__(self, model: ir.Model, settings: Settings, quantizers: Quantizers) -> None:
        self._settings = settings
        self._graph = model.graph
        self.model = model
        self._analysis = quantizers.analysis
        self._quantizers = quantizers
        self.norms = self._analysis.fused(settings)
        self._low: dict[ir.Value, str] = {}
        self._made: ChainMap[Hashable, ir.Value] = ChainMap()
        """The casts and Q/DQ pairs so far, which the readers of a value share. A body sees those made around it."""
        self._weights: dict[int, tuple[Array, ir.Value]] = {}
        """The new weights by the identity of their array, so that two branches share one copy."""
        graphs = nested_graphs(self.model.graph)
        members = ((*graph, *graph.inputs, *graph.initializers.values()) for graph in graphs)
        self._taken = {each.name for group in members for each in group}
        self._taken.update(value.name for graph in graphs for node in graph for value in node.outputs)
        self._reader: ir.Node | None = None

    def lower_model(self) -> None:
        graph = self.model.graph
        ports = self._settings.ports
        for value in graph.inputs:
            if value.name in ports:
                self._mark_low(value, ports[value.name or ""])
        self._lower_nodes(graph)
        self._reader = None
        outputs = [(value, value.name or "") for value in graph.outputs]  # The loop renames them.
        for position, (value, name) in enumerate(outputs):
            given = self._in_precision(value, ports.get(name, "fp32"))
            if given is value:
                continue
            graph.outputs[position] = given
            if given not in graph.outputs[:position]:
                given.name = value.name
                value.name = self._unused_name(f"{value.name}_{self._low.get(value, 'fp32')}")

    def _lower_nodes(self, graph: ir.Graph) -> None:
        for node in list(graph):
            self._graph = graph
            self._reader = node
            if bodies := list(bodies_of_node(node).values()):
                self._lower_control(node, bodies)
            elif norm := self.norms.get(node.name or ""):
                self._fuse_norm(node, norm)
            else:
                self._lower(node, self._settings.get(node.name or "", FULL))
        self._graph = graph

    def _lower_control(self, node: ir.Node, bodies: list[ir.Graph]) -> None:
        """Lower the bodies of an If, Loop or Scan.

        A loop's states stay FP32. An If gives a low type where its branches do, or where a low port needs it.
        """
        for position, value in enumerate(node.inputs):
            if value is not None:
                node.replace_input_with(position, self._in_precision(value, "fp32"))
        outer = self._made
        scopes = [outer.new_child() for _ in bodies]
        for body, scope in zip(bodies, scopes, strict=True):
            self._made = scope
            self._lower_nodes(body)
        wanted = [self._result_type(node, position, bodies) for position in range(len(bodies[0].outputs))]
        for body, scope in zip(bodies, scopes, strict=True):
            self._made = scope
            self._convert_results(body, wanted)
        self._made = outer
        for value, precision in zip(node.outputs, wanted, strict=False):
            if precision != "fp32":
                self._mark_low(value, precision)

    def _convert_results(self, body: ir.Graph, precisions: list[str]) -> None:
        self._graph = body
        self._reader = None
        for position, (value, precision) in enumerate(zip(list(body.outputs), precisions, strict=True)):
            given = self._in_precision(value, precision)
            if given is not value and (given.graph is not body or given.is_graph_output()):
                given = self._add("Identity", f"{given.name}_result", precision, given, given)
            body.outputs[position] = given

    def _fuse_norm(self, last: ir.Node, norm: Norm) -> None:
        """Write a norm as one operator, which takes the names of its last node. The others are then unused."""
        source = _ancestor_named(last, norm.source)
        ones = self._weight(f"{last.name}/scale", np.ones(norm.shape, FORMATS["fp16"].dtype))
        settings = {"axis": -len(norm.shape), "epsilon": norm.epsilon}
        fused = ir.node(
            norm.op, [self._in_precision(source, "fp16"), ones], settings, name=last.name, version=OPSETS[norm.op]
        )
        fused.meta.update(last.meta)
        (old,) = last.outputs
        (new,) = fused.outputs
        new.name = old.name
        new.shape = old.shape
        self._mark_low(new, "fp16")
        self._graph.insert_before(last, fused)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        self._graph.remove(last, safe=True)

    def _result_type(self, node: ir.Node, position: int, bodies: list[ir.Graph]) -> str:
        if node.op_type != "If" or self._analysis.constant(node.outputs[position].name) is not None:
            return "fp32"
        given = {self._low.get(body.outputs[position], "fp32") for body in bodies}
        shared = given.pop() if len(given) == 1 else "fp32"
        return self._settings.ports.get(node.outputs[position].name or "", shared)

    def _mark_low(self, value: ir.Value, precision: str) -> None:
        value.type = ir.TensorType(onnx_dtype(FORMATS[precision].dtype))
        self._low[value] = precision

    def _lower(self, node: ir.Node, setting: Setting) -> None:
        site = self._analysis.sites.get(node.name or "")
        if site is None or setting == FULL:
            self._keep_in_fp32(node)
            return
        first = node.inputs[0]
        kernel = node.inputs[1] if node.op_type == "Conv" else None
        weights = self._analysis.constant(kernel.name) if kernel else None
        if weights is not None and not self._analysis.target.has(INFERRED_KERNEL_SHAPE):
            node.attributes["kernel_shape"] = ir.AttrInt64s("kernel_shape", weights.shape[2:])
        bias = self._quantizers.corrected_bias(site, setting)
        if bias is not None:
            node.resize_inputs(2)
        if node.op_type not in READS_ANY_TYPE:
            self._lower_inputs(node, site, setting)
        if setting.floats != "fp32":
            self._retype(node, site, setting.floats)
        computed = self._computed_type(site, setting)
        if bias is not None:
            bias = bias.astype(FORMATS[computed].dtype, copy=False)
            node.resize_inputs(3)
            node.replace_input_with(2, self._weight(f"{node.name}/bias", bias))
        outliers = self._quantizers.set_aside(site, setting)
        if first is not None and outliers is not None:
            channels, rows = outliers
            self._add_side_product(node, self._in_precision(first, setting.floats), channels, rows, setting.floats)
        offset = self._quantizers.offset(site, setting)
        if offset is not None:
            self._add_to_result(node, self._weight(f"{node.name}/offset", offset), setting.floats)
        if computed != setting.floats:
            self._round_result(node, setting.floats)

    def _lower_inputs(self, node: ir.Node, site: Site, setting: Setting) -> None:
        quantized = {each.position: each for each in site.operands if each.is_weight or setting.quantized in CALIBRATED}
        masks = self._analysis.bounds.masks.get(site.name, ()) if setting.floats != "fp32" else ()
        for position, value in enumerate(node.inputs):
            if value is None:
                continue
            if setting.quantized and position in quantized:
                lowered = self._quantized(value, site, quantized[position], setting)
            elif position in masks:
                lowered = self._mask(value, setting.floats)
            elif position in site.inputs:
                lowered = self._in_precision(value, self._computed_type(site, setting))
            else:
                lowered = self._in_precision(value, "fp32")
            node.replace_input_with(position, lowered)

    def _keep_in_fp32(self, node: ir.Node) -> None:
        if node.op_type in READS_ANY_TYPE and not node.domain:
            return
        wide = {value: self._in_precision(value, "fp32") for value in values_read(node) if value in self._low}
        for reader in (node, *(inner for graph in subgraphs(node) for inner in graph.all_nodes())):
            for position, value in enumerate(reader.inputs):
                if value in wide:
                    reader.replace_input_with(position, wide[value])
        sequence = next(iter(node.inputs), None)
        if node.op_type in ("GRU", "LSTM", "RNN") and sequence is not None and sequence in wide.values():
            # TensorRT-RTX can't build a cell of a fixed shape right behind a widening Cast. This Max changes nothing.
            lowest = self._weight(f"{node.name}/lowest", np.array(-np.inf, np.float32))
            node.replace_input_with(0, self._add("Max", f"{node.name}/input", "fp32", sequence, sequence, lowest))

    def _retype(self, node: ir.Node, site: Site, precision: str) -> None:
        dtype = FORMATS[precision].dtype
        for position in site.outputs:
            self._mark_low(node.outputs[position], precision)
        if node.op_type == "Cast":
            node.attributes["to"] = ir.AttrInt64("to", onnx_dtype(dtype))
        elif node.op_type == "ConstantOfShape":
            fill = node.attributes.get_tensor("value", ir.tensor(np.zeros(1, np.float32))).numpy()
            if site.name in self._analysis.bounds.masks:
                fill = clamped(fill)
            node.attributes["value"] = ir.AttrTensor("value", ir.tensor(fill.astype(dtype)))

    def _add_side_product(self, node: ir.Node, x: ir.Value, channels: Array, rows: Array, precision: str) -> None:
        """Multiply the outlier `channels` of `x` in floats, and add that to the node's quantized product."""
        main = node.outputs[0]
        name = node.outputs[0].name or ""
        picked = self._add("Gather", f"{name}_outliers", precision, x, x, self._weight(f"{name}_at", channels), axis=-1)
        picked.shape = None
        side = self._add("MatMul", f"{name}_aside", precision, main, picked, self._weight(f"{name}_rows", rows))
        self._add_to_result(node, side, precision)

    def _add_to_result(self, node: ir.Node, term: ir.Value, precision: str) -> None:
        main = node.outputs[0]
        self._take_over(node, self._add("Add", f"{main.name}_main", precision, main, main, term))

    def _round_result(self, node: ir.Node, precision: str) -> None:
        """Have a node give FP32, which a Cast rounds to the `precision` that its readers expect."""
        wide = node.outputs[0]
        to = onnx_dtype(FORMATS[precision].dtype)
        self._take_over(node, self._add("Cast", f"{wide.name}_wide", precision, wide, wide, to=int(to)))
        wide.dtype = ir.DataType.FLOAT
        del self._low[wide]

    def _take_over(self, node: ir.Node, result: ir.Value) -> None:
        """Give `result`, whose node reads the output of `node` first, the place and the name of that output."""
        main = node.outputs[0]
        maker = result.producer()
        assert maker is not None
        main.replace_all_uses_with(result, replace_graph_outputs=True)
        maker.replace_input_with(0, main)
        self._graph.insert_after(node, maker)
        main.name, result.name = result.name, main.name
        if main in self._low:
            self._low[result] = self._low[main]

    def _in_precision(self, value: ir.Value, precision: str) -> ir.Value:
        if self._low.get(value, "fp32") == precision:
            return value
        if (value, precision) not in self._made:
            self._made[value, precision] = self._converted(value, precision)
        return self._made[value, precision]

    def _mask(self, value: ir.Value, precision: str) -> ir.Value:
        key = (value, precision, "mask")
        if key not in self._made:
            array = clamped(np.asarray(self._analysis.constant(value.name)))
            self._made[key] = self._weight(f"{value.name}_{precision}", array.astype(FORMATS[precision].dtype))
        return self._made[key]

    def _converted(self, value: ir.Value, precision: str) -> ir.Value:
        name = value.name or ""
        maker = value.producer()
        # An output needs a node of its own, even if it is a constant.
        if self._analysis.constant(name) is None or self._reader is None:
            to = onnx_dtype(FORMATS[precision].dtype)
            return self._add("Cast", f"{name}_{precision}", precision, value, value, to=int(to))
        if maker is not None and maker.op_type in ("Identity", "Transpose") and maker.inputs[0] is not None:
            source = self._in_precision(maker.inputs[0], precision)  # Tied weights stay one tensor.
            return self._add(maker.op_type, f"{name}_{precision}", precision, value, source, **maker.attributes)
        return self._weight(f"{name}_{precision}", self._quantizers.rounded(name, precision))

    def _quantized(self, value: ir.Value, site: Site, operand: Operand, setting: Setting) -> ir.Value:
        smoothed = self._quantizers.smoothed_input(site, setting.precision)
        key = (value, setting, smoothed, operand.channel_axis, self._computed_type(site, setting))
        if key not in self._made:
            make = self._dequantized_weight if operand.is_weight else self._quantized_activation
            self._made[key] = make(value, site, operand, setting)
        return self._made[key]

    def _computed_type(self, site: Site, setting: Setting) -> str:
        """TensorRT-RTX rounds a product's sums to this type before it scales them, and in FP16 they overflow."""
        is_projection = site.op in PRODUCTS and site.weight is not None and setting.quantized in CALIBRATED
        overflows = is_projection and setting.floats == "fp16" and self._analysis.target.library == "rtx"
        return "fp32" if overflows else setting.floats

    def _dequantized(
        self, stem: str, site: Site, setting: Setting, like: ir.Value, inputs: list[ir.Value], **layout: Any
    ) -> ir.Value:
        """Add a DequantizeLinear of codes, a scale and maybe a zero point, to the type that the node computes in."""
        precision = self._computed_type(site, setting)
        codes, scale, *zero = inputs
        if precision != setting.floats:
            assert scale.const_value is not None
            scale = self._weight(f"{stem}_wide_scale", scale.const_value.numpy().astype(FORMATS[precision].dtype))
        return self._add("DequantizeLinear", f"{stem}_dq", precision, like, codes, scale, *zero, **layout)

    def _dequantized_weight(self, value: ir.Value, site: Site, operand: Operand, setting: Setting) -> ir.Value:
        stored = self._quantizers.weight(site, operand, setting)
        stem = f"{value.name}_{setting.precision}"
        inputs = [self._weight(stem, stored.values), self._weight(f"{stem}_scale", stored.scale)]
        if not self._analysis.target.has(OPTIONAL_ZERO_POINT):
            inputs.append(self._weight(f"{stem}_zero", np.zeros(stored.scale.shape, stored.values.dtype)))
        if self._must_store_floats(site):
            scales = lined_up_array(stored.scale, stored.values.shape, stored.axis or 0)
            floats = self._weight(f"{stem}_floats", stored.values * scales)
            inputs[0] = self._add(
                "QuantizeLinear", f"{stem}_q", setting.precision, value, floats, *inputs[1:], axis=stored.axis
            )
        return self._dequantized(stem, site, setting, value, inputs, axis=stored.axis, block_size=stored.block_size)

    def _must_store_floats(self, site: Site) -> bool:
        """TensorRT 8 merges the convolutions of one tensor, and fails to where their weights are stored as INT8."""
        source = self._analysis.nodes[site.name].inputs[0]
        if site.op != "Conv" or source is None or not self._analysis.target.has(FAILS_TO_MERGE_INT8_KERNELS):
            return False
        return sum(reader.op_type == "Conv" for reader in source.consumers()) > 1

    def _quantized_activation(self, value: ir.Value, site: Site, operand: Operand, setting: Setting) -> ir.Value:
        scaling = self._quantizers.activation(site, operand, setting)
        stem = f"{value.name}_{setting.precision}"
        x = self._in_precision(value, setting.floats)
        shifts = scaling.shifts
        if scaling.smoothing is not None and shifts is not None and self._must_shift_first(value):
            centres = np.divide(shifts, scaling.smoothing, out=np.zeros_like(shifts), where=scaling.smoothing != 0)
            x = self._add("Add", f"{stem}_shifted", setting.floats, value, x, self._weight(f"{stem}_shifts", centres))
            shifts = None
        if scaling.smoothing is not None:
            factors = self._weight(f"{stem}_smoothing", scaling.smoothing)
            x = self._add("Mul", f"{stem}_smoothed", setting.floats, value, x, factors)
        if shifts is not None:
            x = self._add("Add", f"{stem}_shifted", setting.floats, value, x, self._weight(f"{stem}_shifts", shifts))
        scale = self._weight(f"{stem}_scale", scaling.scale)
        zero = self._weight(f"{stem}_zero", np.zeros((), FORMATS[setting.precision].dtype))
        x = self._add("QuantizeLinear", f"{stem}_q", setting.precision, value, x, scale, zero)
        return self._dequantized(stem, site, setting, value, [x, scale, zero])

    def _must_shift_first(self, value: ir.Value) -> bool:
        """TensorRT-RTX loses the bias of a product in floats whose activation is scaled and then shifted."""
        maker = value.producer()
        return self._analysis.target.library == "rtx" and maker is not None and maker.op_type in ("Relu", "Gelu")

    def _add(self, op: str, stem: str, precision: str, like: ir.Value, *inputs: ir.Value, **given: Any) -> ir.Value:
        """Add a node before the one that is being lowered, and return its output, which has the shape of `like`."""
        attributes = {name: attribute for name, attribute in given.items() if attribute is not None}
        node = ir.node(op, inputs, attributes, name=self._unused_name(f"{stem}/{op}"))
        (result,) = node.outputs
        result.name = self._unused_name(stem)
        result.shape = like.shape
        result.type = ir.TensorType(onnx_dtype(FORMATS[precision].dtype))
        node.meta[OWNER] = None if self._reader is None else self._reader.name
        if self._reader is None:
            self._graph.append(node)
        else:
            self._graph.insert_before(self._reader, node)
        return result

    def _weight(self, stem: str, array: Array) -> ir.Value:
        if id(array) in self._weights:
            return self._weights[id(array)][1]
        name = self._unused_name(stem)
        value = ir.val(name, const_value=ir.tensor(array, name=name), dtype=onnx_dtype(array.dtype), shape=array.shape)
        self.model.graph.register_initializer(value)
        self._weights[id(array)] = (array, value)
        return value

    def _unused_name(self, stem: str) -> str:
        while stem in self._taken:
            stem += "_"
        self._taken.add(stem)
        return stem

"""Writing precisions into an ONNX graph, as Cast and symmetric Q/DQ."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from workbench.model.schemas import onnx_dtype
from workbench.model.structure import nested_graphs, subgraphs, values_read
from workbench.network.dtypes import Array
from workbench.precision.formats import CALIBRATED, FORMATS, FULL, Setting
from workbench.precision.quantizers import Quantizers
from workbench.precision.subject import READS_ANY_TYPE, Operand, Site, Subject
from workbench.repair.mended import remove_unused
from workbench.rewrites.opsets import raise_opset

_HALF_SCALES_OPSET = 19


@dataclass(frozen=True)
class Lowered:
    model: ir.Model
    before_cast: Mapping[str, str]
    """The outputs that are cast back to FP32, each with the name of its low value."""
    owners: Mapping[str, str]
    """Each new node, with the node that it was made for."""


def lower(subject: Subject, settings: Mapping[str, Setting], quantizers: Quantizers) -> Lowered:
    """Nodes and values keep their names, and the model's inputs and outputs their types."""
    editor = _Editor(subject, quantizers)
    model = editor.model
    for node in list(model.graph):
        editor.lower(node, settings.get(node.name or "", FULL))
    before_cast = editor.restore_outputs()
    remove_unused(model)
    opset = max((_opset(subject.sites[name], setting) for name, setting in settings.items()), default=0)
    if opset > model.opset_imports.get("", 0):
        raise_opset(model, opset)
    return Lowered(model, before_cast, editor.owners)


def _opset(site: Site, setting: Setting) -> int:
    scales = _HALF_SCALES_OPSET if setting.quantized and setting.floats != "fp32" else 0
    return max(site.opsets[setting.floats], FORMATS[setting.precision].opset, scales)


class _Editor:
    def __init__(self, subject: Subject, quantizers: Quantizers) -> None:
        self.model = subject.model.clone()
        self.owners: dict[str, str] = {}
        self._subject, self._quantizers = subject, quantizers
        self._low: dict[ir.Value, str] = {}
        self._made: dict[Hashable, ir.Value] = {}
        """So that the readers of a value share one cast, one Q/DQ pair and one copy of a weight."""
        graphs = nested_graphs(self.model.graph)
        members = ((*graph, *graph.inputs, *graph.initializers.values()) for graph in graphs)
        self._taken = {each.name for group in members for each in group}
        self._taken.update(value.name for graph in graphs for node in graph for value in node.outputs)
        self._reader: ir.Node | None = None

    def lower(self, node: ir.Node, setting: Setting) -> None:
        self._reader = node
        site = self._subject.sites.get(node.name or "")
        if site is None or setting == FULL:
            self._keep(node)
            return
        quantized = {each.position: each for each in site.operands if each.is_weight or setting.quantized in CALIBRATED}
        first, bias = node.inputs[0], self._quantizers.corrected_bias(site, setting)
        if bias is not None:
            node.resize_inputs(2)
        for position, value in enumerate(node.inputs):
            if value is None or node.op_type in READS_ANY_TYPE:
                continue
            if setting.quantized and position in quantized:
                node.replace_input_with(position, self._quantized(value, site, quantized[position], setting))
            else:
                wanted = setting.floats if position in site.inputs else "fp32"
                node.replace_input_with(position, self._as(value, wanted))
        if setting.floats != "fp32":
            self._retype(node, site, setting.floats)
        if bias is not None:
            node.resize_inputs(3)
            node.replace_input_with(2, self._weight(f"{node.name}/bias", bias))
        if first is not None and (aside := self._quantizers.set_aside(site, setting)):
            self._add_side_product(node, self._as(first, setting.floats), *aside, setting.floats)

    def restore_outputs(self) -> dict[str, str]:
        self._reader, outputs, renamed = None, self.model.graph.outputs, dict[str, str]()
        for position, value in enumerate(outputs):
            if value in self._low:
                wide = outputs[position] = self._as(value, "fp32")
                if (name := value.name or "") not in renamed.values():
                    value.name = renamed[name] = self._unused(f"{name}_{self._low[value]}")
                    wide.name = name
        return renamed

    def _keep(self, node: ir.Node) -> None:
        if node.op_type in READS_ANY_TYPE and not node.domain:
            return
        wide = {value: self._as(value, "fp32") for value in values_read(node) if value in self._low}
        for reader in (node, *(inner for graph in subgraphs(node) for inner in graph.all_nodes())):
            for position, value in enumerate(reader.inputs):
                if value in wide:
                    reader.replace_input_with(position, wide[value])

    def _retype(self, node: ir.Node, site: Site, precision: str) -> None:
        dtype = FORMATS[precision].dtype
        for position in site.outputs:
            node.outputs[position].type = ir.TensorType(onnx_dtype(dtype))
            self._low[node.outputs[position]] = precision
        if node.op_type == "Cast":
            node.attributes["to"] = ir.AttrInt64("to", onnx_dtype(dtype))
        elif node.op_type == "ConstantOfShape":
            fill = node.attributes.get_tensor("value", ir.tensor(np.zeros(1, np.float32))).numpy()
            with np.errstate(over="ignore"):
                node.attributes["value"] = ir.AttrTensor("value", ir.tensor(fill.astype(dtype)))

    def _add_side_product(self, node: ir.Node, x: ir.Value, channels: Array, rows: Array, precision: str) -> None:
        """The sum takes the place and the name of the node's output."""
        main, name = node.outputs[0], node.outputs[0].name or ""
        picked = self._add("Gather", f"{name}_outliers", precision, x, x, self._weight(f"{name}_at", channels), axis=-1)
        picked.shape = None
        side = self._add("MatMul", f"{name}_aside", precision, main, picked, self._weight(f"{name}_rows", rows))
        total = self._add("Add", f"{name}_main", precision, main, side, side)
        main.replace_all_uses_with(total, replace_graph_outputs=True)
        adder = total.producer()
        assert adder is not None
        adder.replace_input_with(0, main)
        self.model.graph.insert_after(node, adder)
        main.name, total.name = total.name, name
        if main in self._low:
            self._low[total] = precision

    def _as(self, value: ir.Value, precision: str) -> ir.Value:
        if self._low.get(value, "fp32") == precision:
            return value
        if (value, precision) not in self._made:
            self._made[value, precision] = self._converted(value, precision)
        return self._made[value, precision]

    def _converted(self, value: ir.Value, precision: str) -> ir.Value:
        name, maker = value.name or "", value.producer()
        if self._subject.constant(name) is None:
            to = onnx_dtype(FORMATS[precision].dtype)
            return self._add("Cast", f"{name}_{precision}", precision, value, value, to=int(to))
        if maker is not None and maker.op_type in ("Identity", "Transpose") and maker.inputs[0] is not None:
            source = self._as(maker.inputs[0], precision)  # Tied weights stay one tensor.
            return self._add(maker.op_type, f"{name}_{precision}", precision, value, source, **maker.attributes)
        return self._weight(f"{name}_{precision}", self._quantizers.rounded(name, precision))

    def _quantized(self, value: ir.Value, site: Site, operand: Operand, setting: Setting) -> ir.Value:
        smoothed = self._quantizers.smoothed_input(site, setting.precision)
        key = (value, setting, smoothed, operand.channel_axis)
        if key not in self._made:
            make = self._dequantized_weight if operand.is_weight else self._quantized_activation
            self._made[key] = make(value, site, operand, setting)
        return self._made[key]

    def _dequantized_weight(self, value: ir.Value, site: Site, operand: Operand, setting: Setting) -> ir.Value:
        stored, stem = self._quantizers.weight(site, operand, setting), f"{value.name}_{setting.precision}"
        inputs = [self._weight(stem, stored.values), self._weight(f"{stem}_scale", stored.scale)]
        layout = {"axis": stored.axis, "block_size": stored.block_size}
        return self._add("DequantizeLinear", f"{stem}_dq", setting.floats, value, *inputs, **layout)

    def _quantized_activation(self, value: ir.Value, site: Site, operand: Operand, setting: Setting) -> ir.Value:
        scaling, stem = self._quantizers.activation(site, operand, setting), f"{value.name}_{setting.precision}"
        x = self._as(value, setting.floats)
        if scaling.smoothing is not None:
            factors = self._weight(f"{stem}_smoothing", scaling.smoothing)
            x = self._add("Mul", f"{stem}_smoothed", setting.floats, value, x, factors)
        scale = self._weight(f"{stem}_scale", scaling.scale)
        zero = self._weight(f"{stem}_zero", np.zeros((), FORMATS[setting.precision].dtype))
        x = self._add("QuantizeLinear", f"{stem}_q", setting.precision, value, x, scale, zero)
        return self._add("DequantizeLinear", f"{stem}_dq", setting.floats, value, x, scale, zero)

    def _add(self, op: str, stem: str, precision: str, like: ir.Value, *inputs: ir.Value, **given: Any) -> ir.Value:
        attributes = {name: attribute for name, attribute in given.items() if attribute is not None}
        node = ir.node(op, inputs, attributes, name=self._unused(f"{stem}/{op}"))
        (result,) = node.outputs
        result.name, result.shape = self._unused(stem), like.shape
        result.type = ir.TensorType(onnx_dtype(FORMATS[precision].dtype))
        if self._reader is None:
            self.model.graph.append(node)
        else:
            self.model.graph.insert_before(self._reader, node)
            self.owners[node.name or ""] = self._reader.name or ""
        return result

    def _weight(self, stem: str, array: Array) -> ir.Value:
        name = self._unused(stem)
        value = ir.val(name, const_value=ir.tensor(array, name=name), dtype=onnx_dtype(array.dtype), shape=array.shape)
        self.model.graph.register_initializer(value)
        return value

    def _unused(self, stem: str) -> str:
        while stem in self._taken:
            stem += "_"
        self._taken.add(stem)
        return stem

"""Models with subgraphs and functions, written in ONNX's text form."""

import onnx
import onnx.parser


def parsed(text, *, opset=18, constants=None):
    """`text` is a graph, and then any functions of the domain `local`. Each node is named after its first output."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in (constants or {}).items())
    for holder in (model.graph, *model.functions):
        _name_nodes(holder)
    return model


def _name_nodes(holder):
    for node in holder.node:
        node.name = node.name or next(filter(None, node.output))
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _name_nodes(attribute.g)

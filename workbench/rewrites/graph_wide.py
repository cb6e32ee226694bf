"""The changes that passes make to the whole graph. Users apply and undo them by name, as they do rules."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.rewrites.registry import Change


@dataclass(frozen=True)
class GraphRewrite:
    name: str
    summary: str
    caveat: str = ""
    offered: bool = False

    def at(self, node: str) -> Change:
        return Change(self.name, node, self.summary, self.caveat)


REMOVE_DEAD_NODE = GraphRewrite("remove-dead-node", "No output of the model depends on the node, so it is removed.")
SPLIT_AT_SIZE = GraphRewrite(
    "split-at-size",
    "Unless TensorRT builds it whole, the model is cut here, and the size becomes an input of the next stage.",
    "The stages run one after the other, and the size passes through the host.",
)
MASK_AS_WHERE = GraphRewrite(
    "mask-as-where",
    "All rows are computed and the mask picks the results, so that no size depends on data.",
    "The rows that the mask leaves out now take time too.",
)
KEEP_ON_HOST = GraphRewrite(
    "keep-on-host",
    "The nodes that can't be converted become a stage of their own, for onnxruntime to run.",
    "Their tensors are copied to and from the host.",
    offered=True,
)
FOLD_ALL = GraphRewrite(
    "fold-all", "Every constant is worked out, and repeated or needless nodes are removed.", offered=True
)

GRAPH_REWRITES = (REMOVE_DEAD_NODE, SPLIT_AT_SIZE, MASK_AS_WHERE, KEEP_ON_HOST, FOLD_ALL)

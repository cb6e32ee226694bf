"""Which rewrites exist, and which of them the user wants."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from workbench.importers.binding import Binding, require_operator_names
from workbench.rewrites.order import place_of

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Rule:
    name: str
    ops: tuple[str, ...]
    """The operators that the rule is for. With none, it may suit any operator."""
    domain: str
    call: Binding
    offered: bool
    priority: int
    """Of the user's rules, the one with the highest priority goes first. `order.py` orders the built-in ones."""

    @property
    def summary(self) -> str:
        docstring = inspect.getdoc(self.call.function) or f"Applies {self.name}."
        first_paragraph = docstring.split("\n\n")[0]
        return " ".join(first_paragraph.split())

    @property
    def is_ours(self) -> bool:
        return self.call.is_ours


@dataclass(frozen=True)
class Change:
    """A change records one use of a rule.

    Attributes:
        rule: The rewrite's name.
        node: The name of the node that it replaced. Empty for a change to the whole model.
        summary: What the rule does.
        caveat: What the rule changes: numbers, a type of the interface, or the speed. Empty if nothing.

    Example:
        >>> wb.load(sample_folder("broken") / "model.onnx").repair().changes[0].node
        '/spectrum/DFT'
    """

    rule: str
    node: str
    summary: str
    caveat: str = ""
    changes_values: bool = False
    """Whether the caveat may explain a difference from the original."""
    culprit: str = ""
    """The earlier node that is the cause, if it is not this one."""

    def __str__(self) -> str:
        return f"{self.node or 'The model'}: {self.summary} {self.caveat}".strip()


@dataclass(frozen=True)
class Choices:
    """The choices are the rules that the user has applied and undone.

    Each entry is a rule's name, with a node's name or with None for every node.
    """

    applied: frozenset[tuple[str, str | None]] = frozenset()
    undone: frozenset[tuple[str, str | None]] = frozenset()

    def with_choice(self, name: str, node: str | None, *, wanted: bool) -> Choices:
        """Return the choices with one more. One for every node takes the place of earlier ones for single nodes."""

        def others(keys: frozenset[tuple[str, str | None]]) -> frozenset[tuple[str, str | None]]:
            return frozenset(key for key in keys if key[0] != name or node not in (None, key[1]))

        applied = others(self.applied)
        undone = others(self.undone)
        if wanted:
            applied |= {(name, node)}
        else:
            undone |= {(name, node)}
        return replace(self, applied=applied, undone=undone)

    def allow(self, rule: Rule | GraphRewrite, node: str | None = None) -> bool:
        for key in ((rule.name, node), (rule.name, None)):
            if key in self.applied or key in self.undone:
                return key in self.applied
        return not rule.offered

    def ask_for(self, rule: Rule, node: str) -> bool:
        """Return whether the user has applied a rule, which is more than to leave it allowed."""
        return self.allow(replace(rule, offered=True), node)


class RuleRegistry:
    def __init__(self) -> None:
        self._rules: dict[str, Rule] = {}
        self._replaced: dict[str, Rule] = {}
        """Built-in rules whose name a user's has taken, to come back when that is removed."""
        self.revision = 0

    def add(self, rule: Rule) -> None:
        if (earlier := self._rules.get(rule.name)) and earlier.is_ours:
            self._replaced[rule.name] = earlier
        self._rules[rule.name] = rule
        self.revision += 1

    def remove(self, name: str) -> None:
        if name in self._replaced:
            self._rules[name] = self._replaced.pop(name)
        else:
            del self._rules[name]
        self.revision += 1

    def named(self, name: str) -> Rule:
        return self._rules[name]

    def candidates(self, domain: str, op: str) -> list[Rule]:
        """Return the rules for an operator in the order in which they are tried: the user's, then the built-in."""
        suited = [rule for rule in self if not rule.ops or (rule.domain == domain and op in rule.ops)]
        users = sorted((rule for rule in suited if not rule.is_ours), key=lambda rule: -rule.priority)
        built_in = sorted((rule for rule in suited if rule.is_ours), key=lambda rule: place_of(rule.name))
        return users + built_in

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules.values())


RULES = RuleRegistry()


def rewrite(*ops: str, domain: str = "", offered: bool = False, priority: int = 0) -> Callable[[Function], Function]:
    """Register the decorated function as a rewrite, tried on nodes that can't be converted as they are.

    It takes a `Rewriter`, then the node's inputs and attributes as an importer does, and returns what stands for each
    output. It returns None where it doesn't apply, and raises `Unsupported` to say why it can't help. Its name, with
    hyphens, names the rule, and its docstring's first paragraph tells the user what it does.

    Args:
        *ops: The operators that it is tried on.
        domain: Their domain, which is empty for ONNX's own. Defaults to "".
        offered: Whether it is applied only when `bench.apply` asks for it. Defaults to False.
        priority: Your rules go before the built-in ones, and of yours the highest goes first. Defaults to 0.

    Example:
        >>> @wb.rewrite("SquaredRelu", domain="acme")
        ... def squared_relu_in_onnx(op, x, *, gain=1.0):
        ...     return op.Relu(x) * op.Relu(x) * gain
    """
    require_operator_names("rewrite", *ops)

    def register(function: Function) -> Function:
        RULES.add(Rule(function.__name__.replace("_", "-"), ops, domain, Binding(function), offered, priority))
        return function

    return register


@dataclass(frozen=True)
class GraphRewrite:
    """A graph rewrite is made by a pass over the whole graph. Users apply and undo it by name, as they do a rule."""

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
INLINE_FUNCTION = GraphRewrite("inline-function", "The nodes of the model's function are put in the place of its call.")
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

ENGINE_FOR_EACH_BRANCH = GraphRewrite(
    "engine-for-each-branch",
    "The first step and the later ones each get an engine of their own, with one branch of the If.",
    "Both hold the weights, and the caller picks the engine.",
)
INT32_PORTS = GraphRewrite(
    "int32-ports",
    "The int64 inputs and outputs become int32, as those of the target's engines are.",
    "They must be fed and read as int32.",
)
RESPELL_ATTENTION = GraphRewrite(
    "respell-attention",
    "The attention is written in the form that TensorRT runs as one kernel.",
    offered=True,
)
SUM_WITHOUT_LOOP = GraphRewrite(
    "sum-without-loop",
    "The running sum is computed for all places at once, where an older release takes a turn for each.",
    "Floats are added in another order.",
    offered=True,
)

# These two follow from what `load` is given, so they are not applied or undone.
NAME_AXES_APART = GraphRewrite(
    "name-axes-apart", "TensorRT takes axes of one name to be equal, so each of these gets a name of its own."
)
DYNAMIC_BATCH = GraphRewrite(
    "dynamic-batch",
    "The first axis of the inputs is made dynamic. A repair checks that the samples stay apart.",
    "The model was exported with a fixed batch.",
)

# And this one from data to calibrate on.
RESTORE_FLOATS = GraphRewrite(
    "restore-floats",
    "TensorRT can only imitate the file's quantization, so the float model behind it is taken in its place.",
)

GRAPH_REWRITES = (
    REMOVE_DEAD_NODE,
    INLINE_FUNCTION,
    SPLIT_AT_SIZE,
    MASK_AS_WHERE,
    KEEP_ON_HOST,
    FOLD_ALL,
    ENGINE_FOR_EACH_BRANCH,
    INT32_PORTS,
    RESPELL_ATTENTION,
    SUM_WITHOUT_LOOP,
)

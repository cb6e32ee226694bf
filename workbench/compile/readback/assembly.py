"""Making our `Network` of a listing. Nothing is folded: each of TensorRT's layers, constants aside, stays a call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from workbench.compile.readback.nesting import Item, Scope, nested
from workbench.network import dims
from workbench.network.graph import Call, Network, Value, needed_calls
from workbench.network.inference import infer
from workbench.network.layer import Layer
from workbench.network.layers.control import Body, If, Loop, Sweep, free_values
from workbench.network.layers.opaque import Opaque
from workbench.network.types import TensorType
from workbench.support.errors import WorkbenchError
from workbench.trt.listing import Boundary, Entry, Listing, Source, Unmodelled


class Assembly:
    def __init__(
        self,
        listing: Listing,
        inputs: Mapping[str, TensorType],
        origins: Mapping[Entry, int],
        nodes: Sequence[str] = (),
    ) -> None:
        """Assemble the calls. The `inputs` are matched by position, since the parser may rename one.

        `origins` are positions among the names in `nodes`.
        """
        names = dims.SizeNames()
        self._size_sources = [dims.SizeSource(name, names) for name in nodes]
        self._listing = listing
        self._origins = origins
        self.values = {name: Value.constant(array) for name, array in listing.constants.items()}
        self.disagreements: dict[Call, str] = {}
        """The calls that our type rule refuses, or gives another type than TensorRT does. TensorRT's type is used."""
        self._inputs = {}
        for (name, declared), theirs in zip(inputs.items(), listing.inputs, strict=True):
            self._inputs[name] = self.values[theirs] = Value(TensorType(listing.types[theirs][0], declared.shape))
        self._made_by: dict[Value | None, int] = {}
        self._calls = self._assemble(nested(listing.entries))

    def network(self, outputs: Sequence[str]) -> Network:
        results = {name: self.values[theirs] for name, theirs in zip(outputs, self._listing.outputs, strict=True)}
        return Network(self._inputs, sorted(self._calls, key=lambda call: call.origin), results)

    def _assemble(self, items: Sequence[Item]) -> list[Call]:
        return [self._scope(item) if isinstance(item, Scope) else self._entry(item) for item in items]

    def _entry(self, entry: Entry) -> Call:
        assert not isinstance(entry.layer, Boundary)
        layer = entry.layer
        if isinstance(layer, Unmodelled):
            layer = Opaque(layer.name, tuple(map(self._their_type, entry.outputs)))
        call = self._call(layer, list(map(self._value, entry.inputs)), entry.outputs, self._origins[entry])
        self.values.update(zip(entry.outputs, call.outputs, strict=True))
        return call

    def _scope(self, scope: Scope) -> Call:
        return self._conditional(scope) if scope.having("condition") else self._loop(scope)

    def _conditional(self, scope: Scope) -> Call:
        self.values.update((entry.outputs[0], self._input(entry)) for entry in scope.having("input"))
        calls = self._assemble(scope.inside)
        ends = scope.having("output")
        branches = [tuple(self._input(entry, side) for entry in ends) for side in (0, 1)]
        kept = [tuple(needed_calls(calls, results)) for results in branches]
        shared = free_values((*kept[0], *kept[1]), (*branches[0], *branches[1]))
        layer = If(*(Body(shared, *branch) for branch in zip(kept, branches, strict=True)))
        condition = self._input(scope.having("condition")[0])
        call = self._call(layer, [condition, *shared], scope.outputs, self._origin(scope))
        self.values.update(zip(scope.outputs, call.outputs, strict=True))
        return call

    def _loop(self, scope: Scope) -> Call:
        states = scope.having("state")
        iterators = scope.having("iterator")
        scans = scope.having("scan")
        arguments = [self._input(entry) for entry in (*states, *iterators)]
        for entry, argument in zip((*states, *iterators), arguments, strict=True):
            dropped = _sweep(entry).axis if entry in iterators else None
            shape = tuple(size for axis, size in enumerate(argument.type.shape) if axis != dropped)
            self.values[entry.outputs[0]] = Value(TensorType(argument.type.dtype, shape))
        own = [self.values[entry.outputs[0]] for entry in (*states, *iterators)]
        calls = self._assemble(scope.inside)
        results = (*(self._input(entry, 1) for entry in states), *map(self._input, scans))
        kept = tuple(needed_calls(calls, results))
        outer = free_values(kept, results, own)
        condition = next((own.index(self._input(entry)) for entry in scope.having("while")), None)
        sweeps = (tuple(map(_sweep, iterators)), tuple(map(_sweep, scans)))
        layer = Loop(Body((*own, *outer), kept, results), len(states), *sweeps, while_state=condition)
        count = next(map(self._input, scope.having("count")), None)
        names = [entry.outputs[0] for entry in (*states, *scans)]
        call = self._call(layer, [count, *arguments, *outer], names, self._origin(scope))
        self.values.update((x.outputs[0], call.outputs[own.index(self._input(x))]) for x in scope.having("last"))
        self.values.update(zip(names[len(states) :], call.outputs[len(states) :], strict=True))
        return call

    def _call(self, layer: Layer, inputs: list[Value | None], outputs: Sequence[str], origin: int) -> Call:
        token = dims.size_source.set(self._size_sources[origin] if self._size_sources else None)
        theirs = tuple(map(self._their_type, outputs))
        remark = ""
        try:
            types = infer(layer, [value.type if value else None for value in inputs])
            if len(types) != len(theirs) or not all(map(_agree, types, theirs)):
                remark = f"TensorRT gives {', '.join(map(str, theirs))}, and our rule {', '.join(map(str, types))}."
        except WorkbenchError as error:
            remark = error.diagnostic.cause
        finally:
            dims.size_source.reset(token)
        # A node's layers must not come before those that they read.
        origin = max(origin, *(self._made_by.get(value, 0) for value in inputs), 0)
        call = Call(layer, tuple(inputs), tuple(map(Value, theirs if remark else types)), origin)
        self._made_by.update(dict.fromkeys(call.outputs, origin))
        if remark:
            self.disagreements[call] = remark
        return call

    def _origin(self, scope: Scope) -> int:
        return self._origins[scope.boundaries[-1]]

    def _input(self, entry: Entry, slot: int = 0) -> Value:
        value = self._value(entry.inputs[slot])
        assert value is not None
        return value

    def _value(self, source: Source) -> Value | None:
        if source is None:
            return None
        return self.values[source] if isinstance(source, str) else Value.constant(source)

    def _their_type(self, name: str) -> TensorType:
        dtype, shape = self._listing.types[name]
        return TensorType(dtype, tuple(dims.fresh_size() if size < 0 else size for size in shape))


def _sweep(entry: Entry) -> Sweep:
    assert isinstance(entry.layer, Boundary)
    return entry.layer.sweep


def _agree(ours: TensorType, theirs: TensorType) -> bool:
    sizes = zip(ours.shape, theirs.shape, strict=False)
    clash = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
    return (ours.dtype, ours.rank) == (theirs.dtype, theirs.rank) and not clash

"""From a plan to the pieces that emulate it, and to the ONNX model that ships."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from workbench.conversion.conversion import Conversion
from workbench.network.dtypes import Array
from workbench.precision.formats import FULL, Setting
from workbench.precision.lowering import Lowered, lower
from workbench.precision.pieces import Piece, Program, cut, stream
from workbench.precision.plan import Plan
from workbench.precision.quantizers import Quantizers
from workbench.precision.subject import Site, Subject


class Emulator:
    """The whole model is lowered and converted once for each setting, and a plan picks its nodes from those."""

    def __init__(self, subject: Subject, quantizers: Quantizers) -> None:
        self.subject, self.quantizers = subject, quantizers
        self._variants = {FULL: cut(subject.nodes.values(), subject.values, subject.network)}
        self.full: Program = list(self._variants[FULL].values())

    def settings(self, plan: Plan) -> dict[str, Setting]:
        while missing := set((chosen := self.subject.settings(plan)).values()) - self._variants.keys():
            setting = min(missing, key=lambda each: (each.quantized is not None, str(each)))
            self._variants[setting] = self._variant(setting)
        return chosen

    def program(self, settings: Mapping[str, Setting]) -> Program:
        return [self._variants[settings.get(piece.node, FULL)].get(piece.node, piece) for piece in self.full]

    def swaps(self, settings: Mapping[str, Setting]) -> dict[str, dict[str, Piece]]:
        """The lowered pieces of each of the user's nodes."""
        found: dict[str, dict[str, Piece]] = defaultdict(dict)
        for piece in self.program(settings):
            if piece.node in settings:
                found[self.subject.origins[piece.node]][piece.node] = piece
        return found

    def lowered(self, plan: Plan) -> Lowered:
        return lower(self.subject, self.settings(plan), self.quantizers)

    def converted(self, lowered: Lowered) -> Conversion:
        """A GPU that lacks the type is told in a note, and must not stop the emulation."""
        return Conversion(lowered.model, replace(self.subject.target, sm=None))

    def work(self, inputs: Mapping[str, Array]) -> dict[str, float]:
        """Each site's multiplications if it has a product, or else its elements."""
        named, work = dict(inputs), dict.fromkeys(self.subject.sites, 0.0)
        for piece in stream(self.full, named):
            if site := self.subject.sites.get(piece.node):
                results = next(named[name] for name in piece.writes)
                work[site.name] = float(results.size * self._terms(site, named))
        return work

    def _terms(self, site: Site, named: Mapping[str, Array]) -> float:
        if len(site.operands) != 2:
            return 1
        second = site.operands[1]
        array = named.get(second.name, self.subject.constant(second.name))
        shape = (1,) if array is None else array.shape
        if site.op.startswith("Conv") or second.channel_axis == 0:
            return math.prod(shape[1:])
        return shape[max(len(shape) - 2, 0)]

    def _variant(self, setting: Setting) -> dict[str, Piece]:
        subject = self.subject
        while True:
            able = [site for site in subject.sites.values() if subject.allows(site, setting.floats)]
            plain = Setting(setting.floats)
            settings = {site.name: setting if subject.allows(site, setting.precision) else plain for site in able}
            lowered = lower(subject, settings, self.quantizers)
            conversion = self.converted(lowered)
            failed = (step.node for step in conversion.finish() if step.status not in ("native", "plugin", "blocked"))
            culprits = {lowered.owners.get(name, name) for name in failed} & settings.keys()
            refused = {(name, settings[name].precision) for name in culprits if settings[name] != FULL}
            if not refused:
                break
            subject.refused |= refused
        values = {port.name: port.value for step in conversion.steps for port in step.outputs if port.value}
        values |= {name: values[low] for name, low in lowered.before_cast.items()}
        return cut(subject.nodes.values(), {**conversion.network.inputs, **values}, conversion.network)

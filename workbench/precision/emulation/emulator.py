"""From a plan to the pieces that emulate it, and to the program that ships."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

from workbench.compile.compiler import compile_program
from workbench.compile.conversion.conversion import Conversion
from workbench.compile.draft import Draft
from workbench.compile.formats import CALIBRATED, FORMATS, FULL, Setting, Settings
from workbench.compile.plan import Plan
from workbench.compile.program import Program
from workbench.compile.stage import StageRefused
from workbench.network.dtypes import Array
from workbench.precision.analysis import Site
from workbench.precision.emulation.cutting import pieces_of
from workbench.precision.emulation.pieces import HostPiece, Piece, Pieces, stream
from workbench.precision.guards.attention_masks import masked_tensors
from workbench.precision.lowering import OWNER, apply_precisions
from workbench.precision.quantize.quantizers import Quantizers
from workbench.rewrites.spellings.registry import IN_FLOAT32, chosen_nodes
from workbench.support.notes import Note


class Emulator:
    """The emulator of plans. It converts the whole model once for each setting, and a plan picks nodes from those."""

    def __init__(self, conversion: Conversion, program: Program, quantizers: Quantizers) -> None:
        self._conversion = conversion
        self.program = program
        self.analysis = quantizers.analysis
        self.quantizers = quantizers
        self._variants = {FULL: pieces_of(program, program)}
        self._at_ports: WeakKeyDictionary[Piece, dict[Hashable, Piece]] = WeakKeyDictionary()
        self._latest: tuple[object, Program] | None = None
        self.full: Pieces = list(self._variants[FULL].values())

    def settings(self, plan: Plan) -> Settings:
        held = chosen_nodes(self._conversion.choices, IN_FLOAT32)
        plan = replace(plan, nodes={**plan.nodes, **dict.fromkeys(held, "fp32")})
        while True:
            # Making a variant can show that a node refuses its precision, which changes the settings.
            chosen = self.analysis.settings(plan)
            missing = set(chosen.values()) - self._variants.keys()
            if not missing:
                return chosen
            setting = min(missing, key=lambda each: (each.quantized is not None, str(each)))
            self._variants[setting] = self._variant(setting)

    def pieces(self, settings: Settings) -> Pieces:
        chosen = [self._variants[settings.get(piece.node, FULL)].get(piece.node, piece) for piece in self.full]
        return self.at_ports(chosen, settings.ports)

    def at_ports(self, pieces: Pieces, ports: Mapping[str, str]) -> Pieces:
        """Return the pieces, with those that touch a low-precision port rounding there.

        Each is made once, since a cached run knows it by identity.
        """

        def rounding(piece: Piece) -> Piece:
            touched = {name: ports[name] for name in (*piece.reads, *piece.writes) if name in ports}
            if not touched or isinstance(piece, HostPiece):
                return piece
            known = self._at_ports.setdefault(piece, {})
            key = tuple(touched.items())
            if key not in known:
                known[key] = replace(piece, ports={name: FORMATS[each].dtype for name, each in touched.items()})
            return known[key]

        return list(map(rounding, pieces)) if ports else pieces

    def idle(self, batches: Iterable[Mapping[str, Array]]) -> set[str]:
        """Return the nodes of bodies that none of these inputs runs. No more batches are read than it takes."""
        idle = {piece.node for piece in self.full if piece.place is not None} & self.analysis.sites.keys()
        for inputs in batches if idle else ():
            idle -= {piece.node for piece in stream(self.full, dict(inputs))}
            if not idle:
                break
        return idle

    def swaps(self, settings: Settings) -> dict[str, dict[str, Piece]]:
        """Return the lowered pieces of each of the user's nodes."""
        found: dict[str, dict[str, Piece]] = defaultdict(dict)
        for piece in self.pieces(settings):
            if piece.node in settings:
                found[self.analysis.origins[piece.node]][piece.node] = piece
        return found

    def compile(self, plan: Plan, settings: Settings, notes: Sequence[Note] = ()) -> Program:
        """Return the program of `plan`. Its stages depend on the settings alone, and the latest are kept."""
        key = (dict(settings), dict(settings.ports))
        if self._latest is None or self._latest[0] != key:
            self._latest = None  # Each holds weights of its own.
            draft = Draft.resuming(self._conversion, self.program)
            draft.plan = plan
            # A clamped mask is not the original's, so a comparison on a device must not take it for a fault.
            draft.aliases |= dict.fromkeys(masked_tensors(self.analysis.clamping(settings)))
            self._latest = key, compile_program(draft, [partial(apply_precisions, settings, self.quantizers)])
        return replace(self._latest[1], plan=plan, notes=tuple(notes))

    def work(self, inputs: Mapping[str, Array]) -> dict[str, float]:
        """Return each site's multiplications if it has a product, or else its elements."""
        named = dict(inputs)
        work = dict.fromkeys(self.analysis.sites, 0.0)
        for piece in stream(self.full, named):
            if site := self.analysis.sites.get(piece.node):
                results = next(named[name] for name in piece.writes)
                work[site.name] += float(results.size * self._terms(site, named))
        return work

    def _terms(self, site: Site, named: Mapping[str, Array]) -> float:
        if len(site.operands) != 2:
            return 1
        second = site.operands[1]
        array = named.get(second.name, self.analysis.constant(second.name))
        shape = (1,) if array is None else array.shape
        if site.op.startswith("Conv") or second.channel_axis == 0:
            return math.prod(shape[1:])
        return shape[max(len(shape) - 2, 0)]

    def _variant(self, setting: Setting) -> dict[str, Piece]:
        analysis = self.analysis
        if setting.quantized in CALIBRATED:  # There is no scale for a branch that no sample took.
            inner = (
                site for site in analysis.sites.values() if analysis.nodes[site.name].graph is not analysis.model.graph
            )
            analysis.unseen |= {(site.name, setting.precision) for site in inner if not self.quantizers.has_seen(site)}
            analysis.refused |= analysis.unseen
        while True:
            able = [site for site in analysis.sites.values() if analysis.allows(site, setting.floats)]
            plain = Setting(setting.floats)
            settings = {site.name: setting if analysis.allows(site, setting.precision) else plain for site in able}
            try:
                return pieces_of(self.compile(Plan(setting.precision), Settings(settings)), self.program)
            except StageRefused as refusal:
                culprits = {node.meta.get(OWNER) or node.name or "" for node in refusal.nodes} & settings.keys()
                refused = {(name, settings[name].precision) for name in culprits if settings[name] != FULL}
                if not refused:
                    raise
                analysis.refused |= refused

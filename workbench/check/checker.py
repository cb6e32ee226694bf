"""The checker of one setup. The verdict, the repair and the engines are views of the same builds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from workbench.check import on_device
from workbench.check.building import BuildReport, build
from workbench.check.exactness import of_parsed
from workbench.check.repair import Repair, repair
from workbench.check.verdict.after_build import (
    after_failed_repair,
    after_own_build,
    after_repaired_build,
    after_stored_build,
    not_built,
    with_misread_calls,
)
from workbench.check.verdict.blockers import UNFIXED
from workbench.check.verdict.of_branches import of_branches
from workbench.check.verdict.parser_answers import ACCEPTED, NOT_ASKED, RTX_LACKS_IT, ParserAnswer, ask_parser
from workbench.check.verdict.verdict import (
    Verdict,
    needs_own_importer,
    quick_verdict,
    read_not_built,
    run_faults,
    run_notes,
)
from workbench.compile.compiler import as_stored
from workbench.compile.conversion.extensions import importer_hint
from workbench.compile.program import Program
from workbench.compile.setup import Setup
from workbench.devices.cpu import Emulation
from workbench.devices.device import Device
from workbench.rewrites.registry import ENGINE_FOR_EACH_BRANCH, FOLD_ALL
from workbench.support.errors import Cancelled, InvalidModel, Unavailable, Unsupported, WorkbenchError, WorkerKilled
from workbench.support.notes import Note, has_error
from workbench.trt.client import is_installed

BY_PARSER = Emulation()
_NO_REWRITE = "No rewrite is known for this. `workbench reduce` finds the smallest model that shows it."


class Checker:
    """Keeps what has been found out about a setup. Where only another setup builds, it gives that one's checker."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._builds: dict[tuple[Device, bool, bool], BuildReport] = {}

    @property
    def branches(self) -> list[Checker]:
        """The checkers of the setup's branches, which are just this one unless it is a merged decoder's."""
        return self._branches or [self]

    def program_for(self, device: Device) -> Program:
        """Return the program of the loaded inputs. A device with the target's TensorRT also gets what we refuse."""
        own = self._own_branch
        if device.is_the_target and on_device.is_for_device_alone(own.setup):
            return own._with_blockers_left
        return own.setup.program

    def build(self, device: Device = BY_PARSER, *, detailed: bool = False, tf32: bool = True) -> BuildReport:
        """Build the program of the loaded inputs. Raises the model's blockers, if it has any."""
        own = self._own_branch
        if own is not self:
            return own.build(device, detailed=detailed, tf32=tf32)
        key = (device, detailed, tf32)
        report = self._builds.get(key)
        if report is None:
            program = self.program_for(device)
            report = build(program, device, replace(program.options, detailed=detailed, tf32=tf32))
        if not report.is_refused:  # A crash or a timeout may not happen again.
            self._builds[key] = report
        return report

    def first_that_builds(
        self, device: Device = BY_PARSER, *, may_split: bool = True, detailed: bool = False, tf32: bool = True
    ) -> tuple[Checker, list[BuildReport]]:
        """Return this checker, or else that of a remedy which builds, with the builds of its branches.

        If no remedy helps, the builds are this checker's, and the last is refused.
        """

        def builds_of(checker: Checker) -> list[BuildReport]:
            reports = []
            for branch in checker.branches:
                reports.append(branch.build(device, detailed=detailed, tf32=tf32))
                if reports[-1].is_refused:
                    break
            return reports

        own = builds_of(self)
        if own[-1].is_refused:
            for remedy in self._remedies(may_split=may_split):
                with suppress(Unsupported):
                    if device.is_the_target and remedy._node_counts(device) == self._node_counts(device):
                        continue  # It has folded nothing, and a build there is slow.
                    reports = builds_of(remedy)
                    if not reports[-1].is_refused:
                        return remedy, reports
        return self, own

    def verdict(self, *, quick: bool = False) -> Verdict:
        """Return the verdict. A `quick` one builds no whole model."""
        is_split = len(self.branches) > 1
        whole = self._quick_verdict if quick or is_split else self._full_verdict
        flag = self.setup.flag
        if flag is None or not (is_split or whole._was_refused):
            return whole
        branches = self.branches if is_split else self._split.branches
        verdicts = {each.setup.when[flag.name]: each.verdict(quick=quick) for each in branches}
        if not is_split and any(each._was_refused for each in verdicts.values()):
            return whole
        return of_branches(whole, flag.name, verdicts)

    def verdict_on(self, device: Device) -> Verdict:
        """Return the verdict of a device with the target's TensorRT, which builds the model and runs it."""
        table = self._table_verdict
        if self.setup.when:
            with suppress(InvalidModel, Unsupported):
                return self._verdict_of_program(device)
            return table
        stored = build(self._stored, device)
        results = [] if stored.is_refused else on_device.results_on(device, self._stored)
        if not stored.is_refused and not has_error(results):
            return on_device.verdict_as_stored(table, self.setup, stored, results)
        flag = self.setup.flag
        if flag is not None and len(self.branches) > 1:
            verdicts = {each.setup.when[flag.name]: each.verdict_on(device) for each in self.branches}
            return of_branches(table, flag.name, verdicts)
        with suppress(InvalidModel, Unsupported):
            return on_device.with_refusal(self._verdict_of_program(device), stored, results)
        return on_device.verdict_with_fixes(table, self.setup, [stored], results)

    def require_repairable(self, device: Device) -> None:
        """Raise the blockers, and then the faults of running in the range."""
        for branch in self.branches:
            _ = branch.program_for(device)
            faults = run_faults(branch.setup.conversion)
            if faults:
                raise Unsupported(next(iter(faults.values())))

    def repair(self, device: Device = BY_PARSER) -> tuple[Checker, Repair]:
        """Return the repair, and the checker that it is of: this one, unless only a remedy builds."""
        self.require_repairable(device)
        checker, reports = self.first_that_builds(device)
        if not device.is_the_target:
            _require_repaired_builds(reports)
            return checker, checker._repair
        reports[-1].require_accepted(f"{device.title} refuses the repaired model. ", hint=_NO_REWRITE)
        return checker, on_device.repair_on(device, checker._repair_by(device))

    def unbuilt_repair(self) -> Repair:
        """Return the repair with all its checks but the build, for a job that builds another form of it."""
        self.require_repairable(BY_PARSER)
        return self._repair_of([BuildReport(branch.setup.program, BY_PARSER, ()) for branch in self.branches])

    @cached_property
    def _repair(self) -> Repair:
        return self._repair_by(BY_PARSER)

    def _repair_by(self, device: Device) -> Repair:
        return self._repair_of([branch.build(device) for branch in self.branches])

    def _repair_of(self, builds: list[BuildReport]) -> Repair:
        notes = [note for branch in self.branches for note in run_notes(branch.setup.conversion)]
        return repair(builds, notes, self.setup.loaded.files)

    @property
    def _own_branch(self) -> Checker:
        own = self.setup.branch_for()
        return next(each for each in self.branches if each.setup is own)

    @cached_property
    def _stored(self) -> Program:
        choices = self.setup.choices
        if not choices.applied:
            return on_device.stored_program(self.setup)
        return on_device.stored_program(replace(self.setup, choices=replace(choices, applied=frozenset())))

    @cached_property
    def _with_blockers_left(self) -> Program:
        return on_device.with_blockers_left(self.setup)

    @cached_property
    def _table_verdict(self) -> Verdict:
        """The verdict of our tables alone, for a device to correct."""
        return self._first_verdict([NOT_ASKED] * len(self.setup.conversion), runs=True)

    def _node_counts(self, device: Device) -> list[int]:
        programs = (branch.program_for(device) for branch in self.branches)
        return [len(list(stage.model.graph.all_nodes())) for program in programs for stage in program.stages]

    def _verdict_of_program(self, device: Device) -> Verdict:
        _, reports = self.first_that_builds(device, may_split=False)
        results: list[Note] = []
        if not reports[-1].is_refused:
            results = [note for each in reports for note in on_device.results_on(device, each.program)]
        return on_device.verdict_with_fixes(self._table_verdict, self.setup, reports, results)

    @cached_property
    def _quick_verdict(self) -> Verdict:
        return self._first_verdict(ask_parser(self.setup), runs=False)

    @cached_property
    def _unbuilt_verdict(self) -> Verdict:
        """The quick verdict, with what running the model in its range shows."""
        return self._first_verdict(self._quick_verdict._answers, runs=True)

    def _first_verdict(self, answers: Sequence[ParserAnswer], *, runs: bool) -> Verdict:
        verdict = quick_verdict(self.setup.conversion, answers, runs=runs)
        return replace(verdict, notes=(*self.setup.loaded.doubts, *verdict.notes))

    @cached_property
    def _full_verdict(self) -> Verdict:
        target = self.setup.loaded.target
        if not is_installed(target):
            return self._unbuilt_verdict
        try:
            verdict = self._verdict_by_build()
        except Unavailable as error:
            verdict = not_built(self._unbuilt_verdict, self.setup.conversion, error.diagnostic)
        if target.name:
            return replace(verdict, built=False, checked=f"{read_not_built(target)} {verdict.checked}")
        return verdict

    def _verdict_by_build(self) -> Verdict:
        quick = self._unbuilt_verdict
        setup = self.setup
        conversion = setup.conversion
        statuses = {blocker.status for blocker in quick.blockers}
        if needs_own_importer(quick.blockers):
            return after_own_build(quick, self.build(Emulation(by_parser=False)))
        if (statuses or RTX_LACKS_IT in quick._answers) and not statuses & UNFIXED:
            return self._verdict_with_fixes()
        if not statuses or self._parser_may_know_better(statuses):
            stored = as_stored(conversion, setup.options, setup.loaded.model.stored_file)
            verdict = after_stored_build(quick, conversion, build(stored, BY_PARSER))
            if verdict.converts and verdict.built and self._are_calls_misread(stored):
                return with_misread_calls(verdict)
            return verdict
        return replace(quick, checked="The whole model was not built, since it is blocked.")

    def _are_calls_misread(self, stored: Program) -> bool:
        """Tell whether the parser's layers are wrong with the model's functions, and right without them.

        This costs a run, so other models go without: the parser reads each of their nodes by itself, as our tables do.
        """
        if not stored.original.functions or self.setup.loaded.target.name:
            return False
        return has_error(of_parsed(stored).notes) and not has_error(of_parsed(self.setup.program).notes)

    def _parser_may_know_better(self, statuses: set[str]) -> bool:
        """Tell whether only we refuse the model. TensorRT-RTX has no say against the table of a release."""
        if "invalid" in statuses or self.setup.loaded.target.name:
            return False
        return set(self._unbuilt_verdict._answers) <= {ACCEPTED} and not run_faults(self.setup.conversion)

    def _verdict_with_fixes(self) -> Verdict:
        try:
            _, reports = self.first_that_builds(may_split=False)
            _require_repaired_builds(reports)
        except (Cancelled, Unavailable, WorkerKilled):
            raise
        except WorkbenchError as error:
            return after_failed_repair(self._unbuilt_verdict, self.setup.conversion, error.diagnostic)
        return after_repaired_build(self._unbuilt_verdict, self.setup.conversion, reports)

    def _remedies(self, *, may_split: bool) -> Iterator[Checker]:
        """Give the checkers of the changes to a whole model that need no diagnosis, and may get it built."""
        choices = self.setup.choices
        if (FOLD_ALL.name, None) not in choices.applied | choices.undone:
            yield self._folded
        if may_split and self.setup.flag is not None and len(self.branches) == 1:
            yield self._split
            yield from self._split._remedies(may_split=False)

    @cached_property
    def _branches(self) -> list[Checker]:
        return [Checker(branch) for branch in self.setup.branches if branch is not self.setup]

    @cached_property
    def _folded(self) -> Checker:
        return Checker(self.setup.choose(FOLD_ALL.name))

    @cached_property
    def _split(self) -> Checker:
        return Checker(self.setup.choose(ENGINE_FOR_EACH_BRANCH.name))


def _require_repaired_builds(reports: list[BuildReport]) -> None:
    refusal = reports[-1].refusal
    place = refusal.diagnostic.location if refusal else None
    hint = importer_hint(place.op) if place else ""
    reports[-1].require_accepted("NVIDIA's parser refuses the repaired model. ", hint=hint or _NO_REWRITE)

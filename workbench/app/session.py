"""What every view of one workbench shows, kept by topic and kept fresh."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from workbench.app.bench import Bench
from workbench.app.code import call_code, choices_code, code_of
from workbench.app.disk import Uploads, with_data
from workbench.app.graph_data import Json, PlacedNode, graph_data, node_statuses, placed_nodes
from workbench.app.jobs import Jobs
from workbench.app.node_data import node_detail, problem, terminal_details
from workbench.app.plan_data import Study, plan_data
from workbench.app.plan_history import PlanHistory
from workbench.app.registry import PRESENTERS
from workbench.app.result_data import table_data
from workbench.app.settings import loading_code, settings_of
from workbench.app.verdict import model_data, verdict_data
from workbench.check.verdict.verdict import Verdict, quick_verdict, rows_of, steps_of
from workbench.compile.conversion.conversion import Conversion
from workbench.compile.conversion.support import support_table
from workbench.compile.loaded import Loaded
from workbench.compile.setup import Setup
from workbench.core.current import Current
from workbench.model.structure import operators_of
from workbench.rewrites.registry import Choices
from workbench.support import progress
from workbench.support.calls import JobCall
from workbench.support.errors import Cancelled, CheckFailed, WorkbenchError

CHECKS = ("verdict", "graph", "support")
RESULTS = (*CHECKS, "releases", "repair", "accuracy", "generated", "timing", "engine", "precision", "ship")

_serials = itertools.count(1)


def described(error: BaseException) -> Json:
    if isinstance(error, CheckFailed):  # Its hint names an argument and a flag, for which the page has a button.
        return problem(error.diagnostic) | {"hint": "Nothing was written.", "can_force": True}
    if isinstance(error, WorkbenchError):
        return problem(error.diagnostic)
    hint = "This is a bug in the workbench. Make the same call in a cell to see where."
    return {"cause": f"{type(error).__name__}: {error}", "hint": "" if isinstance(error, OSError) else hint}


def _unless_cancelled(work: Callable[[], str | None]) -> str | None:
    try:
        return work()
    except Cancelled:
        return "Cancelled."


class Session:
    def __init__(self, bench: Bench, current: Current) -> None:
        self.bench = bench
        """This is the user's workbench in all but identity, so that a session doesn't keep theirs alive."""
        self.current = current
        self.topics: Json = {}
        self.listeners: list[Callable[[Json, str], None]] = []
        """Each listener hears the topics that changed, and the view that changed them if one did."""
        self.jobs = Jobs(self.publish)
        self.uploads = Uploads()
        self.kept: dict[str, Any] = {}
        """These objects lie behind the results on show, and are dropped with them."""
        self.plans = PlanHistory()
        """The plans are the user's own work, and stay for as long as the model does."""
        self._variable: str | None = "bench"
        self._conversion: Conversion | None = None
        self._placed: dict[str, PlacedNode] = {}
        self._statuses: dict[str, str] | None = None
        self._ports: dict[str, Json] = {}
        self._verdicts: dict[str, str] = {}
        self._seen: dict[str, JobCall] = {}
        """These calls of cells are shown already, or a click has replaced them."""
        self._recorded = Choices()
        self._target = self.setup.loaded.target
        self._is_following = False
        self.publishing = threading.RLock()
        self._introduce(settings_of(self.setup.loaded))

    @property
    def setup(self) -> Setup:
        return self.current.setup

    @property
    def is_current(self) -> bool:
        """Whether the results on show are those of the current setup."""
        return self.setup.conversion is self._conversion

    @property
    def studies(self) -> dict[str, Study]:
        """The sensitivity and the curve of the current plan's lab, as far as they are made."""
        version = self.plans.current
        made = {kind: self.kept[kind] for kind in ("sensitivity", "curve") if kind in self.kept}
        return {kind: study for kind, study in made.items() if version and study.options is version.terms.options}

    def publish(self, origin: str = "", /, **topics: Any) -> None:
        with self.publishing:
            self.topics = self.topics | topics
            for listener in self.listeners:
                listener(topics, origin)

    def open(self, loaded: Loaded, settings: Json, *, keeps_choices: bool) -> None:
        self.current.open(Setup(loaded, self.setup.choices if keeps_choices else Choices()))
        if not keeps_choices:
            self.plans = PlanHistory()
        actual = settings_of(loaded)
        self._introduce(settings | {name: actual[name] for name in ("model", "roles", "edits")})

    def start(self, topic: str, work: Callable[[], str | None]) -> Future[str | None]:
        """Run a click's `work` in the background, for the view of `topic`. Its message or error goes to that click."""

        def follow() -> str | None:
            self._show_error(topic, None)
            try:
                return _unless_cancelled(lambda: self._with_bench(work, replaces_model=topic == "open"))
            finally:
                self.catch_up()

        return self.jobs.submit(topic, follow)

    def start_beside(self, topic: str, work: Callable[[], str | None]) -> Future[str | None]:
        """Run `work` as `start` does, but beside the other jobs. It must not touch the workbench."""
        return self.jobs.submit(topic, lambda: _unless_cancelled(work), beside=True)

    def start_check(self) -> None:
        """Check the model in the background. No click waits for that, so its error stands in the verdict's place."""

        def check() -> None:
            with self._showing_errors("check"):
                self._with_bench(self.check)
            self.catch_up()

        self.jobs.submit("check", check)

    def fetch(self, work: Callable[[], Any]) -> Future[Any]:
        """Run `work` in the background for the one view that asked."""
        return self.jobs.submit("node", lambda: self._with_bench(work))

    def catch_up(self) -> None:
        """Follow what a cell or a job did to the workbench: a step, a result, a new importer, a rewrite undone."""
        lock = self.current.lock
        if not lock.acquire(blocking=False):
            return
        try:
            self.current.refresh()
            if lines := choices_code(self._recorded, self.setup.choices):
                self.record(*lines)
            self._recorded = self.setup.choices
            self._follow_target()
            has_news = bool(self._unseen())
            if self.setup.conversion is not self._conversion:
                self._forget()
                self._conversion = self.setup.conversion
                self.start_check()
            if has_news and not self._is_following:
                self._is_following = True
                self.jobs.submit("cells", self._follow_cells)
            if not self._place().items() <= self.topics.items():
                self.publish(**self._place(), selection=self._stepped_to())
                self.record_place()
        finally:
            lock.release()

    def show_calls(self) -> None:
        """Show the results that the user's own code has made."""
        for call in self._unseen():
            self._seen[call.function] = call
            topic, show = PRESENTERS[call.function]
            if not call.function.startswith("lab."):  # Those record their lab and their plan too.
                self.record(code_of(call))
            with self._showing_errors(topic):
                show(self, call)

    def clicked_results(self) -> Json:
        """Return the results on show that still hold, and that no cell has replaced since."""
        replaced = {*CHECKS, *(PRESENTERS[call.function].topic for call in self._unseen())}
        topics = self.topics if self.is_current else {}
        if not self._plan_spellings():  # A plan that is not judged for this setup is no result.
            replaced.add("precision")
        return {topic: topics[topic] for topic in RESULTS if topics.get(topic) and topic not in replaced}

    def check(self) -> None:
        """Publish our own verdict and the graph first, since NVIDIA's parser and then its build take much longer."""
        bench = self.bench
        self._conversion = conversion = self.setup.conversion
        first = self.kept.get("verdict") or quick_verdict(conversion, None)
        progress.report("Drawing the graph")
        self.publish(**self._graph_of(first), verdict=verdict_data(first, self.setup))
        if "verdict" in self.kept:  # A device has judged this very setup, and has the last word.
            self.show_verdict(first)
            return
        for quick in (True, False):
            self.show_verdict(bench.verdict(quick=quick))

    def show_verdict(self, verdict: Verdict) -> None:
        support = support_table(rows_of(verdict))
        self._verdicts = dict(zip(support.node, support.nvidia, strict=True))
        self.publish(**self._graph_of(verdict), support=table_data(support), verdict=verdict_data(verdict, self.setup))

    def _graph_of(self, verdict: Verdict) -> Json:
        """Return the graph as a topic, unless the one on show has this verdict's statuses already."""
        self._placed = placed_nodes(self.setup.conversion.model, steps_of(verdict))
        statuses = node_statuses(self._placed, verdict.blockers)
        if statuses == self._statuses:
            return {}
        graph = graph_data(self.setup.loaded, self._placed, statuses)
        self._statuses = statuses
        return {"graph": graph}

    def show_plan(self) -> None:
        ops = operators_of(self.setup.loaded.model.ir) if self.plans.current else {}
        self.publish(precision=plan_data(self.plans, ops, self.studies))

    def is_of_plan(self, precision: object) -> bool:
        """Tell whether a job's `precision` is the current plan, or its tuning."""
        return any(precision is value for value, _ in self._plan_spellings())

    def call(self, method: str, *arguments: Any, known: Iterable[tuple[object, str]] = (), **options: Any) -> Any:
        """Call a method of the workbench, and record and show it if it succeeds.

        Empty options keep their defaults. The python tab writes each `known` value as the code beside it.
        """
        given = {
            name: value
            for name, value in options.items()
            if value is not None and not (isinstance(value, str) and not value)
        }
        call = JobCall(f"bench.{method}", arguments, given, getattr(self.bench, method)(*arguments, **given))
        code = code_of(call, known=[*self._plan_spellings(), *known])
        self.catch_up()  # A repair may have applied a rewrite, which drops the results on show.
        self.record(code)
        if call.function in PRESENTERS:
            PRESENTERS[call.function].show(self, call)
        return call.result

    def record(self, *lines: str) -> None:
        """Add lines to the python tab. Of several moves of the stepper in a row, only the last is kept."""
        with self.publishing:
            code = self.topics["code"]
            repeats = code[-1] == lines[0] or all(line.startswith("bench.run_to(") for line in (code[-1], lines[0]))
            earlier = code[:-1] if repeats else code
            self.publish(code=[*earlier, *lines])

    def record_place(self) -> None:
        node = self.current.stepper.node
        self.record("while bench.back(): pass" if node is None else call_code("bench.run_to", node))

    def wrote(self, paths: Iterable[str | Path], code: str) -> str:
        """Record the call that wrote `paths`, and return the message that names them."""
        self.record(code)
        written = (file for path in paths for file in with_data(Path(path).expanduser()) if file.exists())
        return f"Wrote {', '.join(map(str, written))}."

    def detail(self, key: str) -> Json:
        """Return a node's panel. It is read from finished steps, so this answers while a job holds the workbench."""
        if (placed := self._placed.get(key)) is None:
            self._ports = self._ports or terminal_details(self.setup.loaded, self._placed)
            return self._ports.get(key, {})
        return node_detail(placed, self._verdicts.get(key, ""))

    def follow_variable(self, name: str | None, *, replaced: str = "") -> None:
        """Take note of the variable that holds the workbench, and of the one that did until it was `replaced`."""
        with self.publishing:
            if replaced != self.topics.get("replaced", ""):
                self.publish(replaced=replaced)
            if name != self._variable:
                self._variable = name
                self._rewrite_loading(self.topics["model"]["settings"])

    def _rewrite_loading(self, settings: Json) -> None:
        loading = loading_code(settings, self._variable)
        self.publish(code=loading + self.topics["code"][len(loading) :])

    def _plan_spellings(self) -> list[tuple[object, str]]:
        version = self.plans.current
        if version is None or version.judged is None:
            return []
        return [(version.judged.tuning, "tuning"), (version.judged.tuning.plan, "tuning.plan")]

    def _follow_target(self) -> None:
        """Show the target that a device has set. The model is the same, so the forms and the code stay."""
        loaded = self.setup.loaded
        model = self.topics["model"]
        if loaded.target == self._target:
            return
        self._target = loaded.target
        settings = model["settings"] | {"target": str(loaded.target)}
        self.publish(model=model | model_data(loaded) | {"settings": settings})
        self._rewrite_loading(settings)

    def _introduce(self, settings: Json) -> None:
        self._forget()
        self._target = self.setup.loaded.target
        self._recorded = self.setup.choices
        model = model_data(self.setup.loaded) | {"settings": settings, "serial": next(_serials)}
        code = [*loading_code(settings, self._variable), *choices_code(Choices(), self._recorded)]
        self.publish(model=model, code=code, selection=self._stepped_to(), **self._place())
        if self.current.stepper.node:
            self.record_place()

    @contextmanager
    def _showing_errors(self, topic: str) -> Iterator[None]:
        self._show_error(topic, None)
        try:
            with suppress(Cancelled):
                yield
        except Exception as error:
            self._show_error(topic, described(error))

    def _show_error(self, topic: str, error: Json | None) -> None:
        with self.publishing:
            self.publish(errors=self.topics["errors"] | {topic: error})

    def _unseen(self) -> list[JobCall]:
        return [call for call in self.current.calls.latest if self._seen.get(call.function) is not call]

    def _follow_cells(self) -> None:
        with self.current.lock:
            self.catch_up()
            self._is_following = False
            self.show_calls()

    def _place(self) -> Json:
        return {"position": self.current.stepper.position, "inside": self.current.stepper.inside}

    def _stepped_to(self) -> list[str]:
        node = self.current.stepper.node
        return [node] if node else []

    def _with_bench(self, work: Callable[[], Any], *, replaces_model: bool = False) -> Any:
        with self.current.lock:
            if not replaces_model:
                self.setup.loaded.model.require_own_weights()
                self.current.refresh()
            progress.report("Starting")
            return work()

    def _forget(self) -> None:
        self._conversion = None
        self._placed = {}
        self._statuses = None
        self._ports = {}
        self._verdicts = {}
        self.kept = {}
        self._seen = {}
        self.plans = self.plans.unjudged()
        self.publish(**dict.fromkeys(topic for topic in RESULTS if topic != "precision"), errors={})
        self.show_plan()

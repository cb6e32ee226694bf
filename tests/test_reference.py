"""The docstrings say all that Jupyter's help must show, their examples are true, and the reference is made of them."""

import doctest
import inspect
import re
import shutil
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
from IPython.core.oinspect import Inspector

import workbench as wb
from docs import reference
from tests.oracles import needs_tensorrt
from workbench.precision.lab import PrecisionLab
from workbench.samples import sample_folder

ENTRIES = reference.entries()
STATED_DEFAULT = re.compile(r'Defaults? to ("[^"]*"|\S+?)[.,]?(?: |$)')


def faults_of(entry):
    faults = [] if entry.doc.short_description else ["no docstring"]
    # A result's method with no arguments, such as `to_dict`, has nothing to show.
    if not entry.example and (entry.parameters or entry.owner in (None, wb.Workbench, PrecisionLab)):
        faults.append("no example")
    names = [each.name for each in entry.parameters]
    faults += [f"'{name}' is no argument" for name in entry.arguments if name not in names]
    for each in entry.parameters:
        # ONNX's Backend API has every backend accept the options of the others.
        if each.kind is each.VAR_KEYWORD and not (entry.title.startswith("backend.") and each.name == "unused"):
            faults.append(f"arguments hide in **{each.name}")
        elif each.name not in entry.arguments:
            faults.append(f"'{each.name}' is not described")
        elif not states_default(entry.arguments[each.name], each):
            faults.append(f"'{each.name}' has another default")
    return faults


def states_default(text, parameter):
    """A default that is a value is given as "Defaults to 8.", and one that stands for none in words."""
    stated = STATED_DEFAULT.findall(text)
    if parameter.default is parameter.empty:
        return not stated
    default = reference.spelled(parameter.default)
    if default in ("None", "..."):
        return "default" in text.lower() and stated in ([], ["None"])
    return stated == [default]


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.title)
def test_a_docstring_has_every_argument_with_its_default(entry):
    assert faults_of(entry) == []


@pytest.mark.parametrize(
    ("function", "text", "fault"),
    [
        (lambda x, y=1: 0, "x: A size.", "'y' is not described"),
        (lambda **lab: 0, "**lab: The rest.", "arguments hide in **lab"),
        (lambda x=0.01: 0, "x: A budget. Defaults to 0.1.", "'x' has another default"),
        (lambda x="mse": 0, "x: A method.", "'x' has another default"),
        (lambda x=None: 0, "x: A count. Defaults to 5.", "'x' has another default"),
        (lambda x: 0, "x: A count. Defaults to 5.", "'x' has another default"),
        (lambda: 0, "x: A size.", "'x' is no argument"),
    ],
)
def test_a_wrong_docstring_is_noticed(function, text, fault):
    function.__doc__ = f"Do it.\n\nArgs:\n    {text}\n\nExample:\n    >>> f()"
    assert faults_of(reference.Entry("wb.f", function)) == [fault]


@pytest.mark.parametrize("entry", [each for each in ENTRIES if each.is_class], ids=lambda entry: entry.title)
def test_a_result_has_the_attributes_that_it_lists(entry):
    kind = entry.value
    if issubclass(kind, Exception):
        assert set(entry.attributes) <= set(dir(kind("A cause.")))
        return
    members = {*dir(kind), *(each.name for each in (fields(kind) if is_dataclass(kind) else ()))}
    assert entry.attributes or entry.arguments
    assert all(entry.attributes.values()) and set(entry.attributes) <= members


def test_what_a_public_name_gives_is_found_with_no_list():
    titles = {each.title for each in ENTRIES}
    assert {"bench.tune", "lab.judge", "Tuning", "Tuning.details", "Speed", "Cure", "PrecisionComparison"} <= titles
    assert {f"wb.{name}" for name in wb.__all__} - titles == {"wb.ops"}
    assert titles.isdisjoint({"Program", "Setup", "Card", "Note.prefixed", "samples.bundled"})


def test_the_reference_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.current_page(), "Run: python docs/reference.py"


def test_jupyter_sees_the_real_signature():
    bench = wb.load(sample_folder("digits") / "model.onnx")
    for method in (bench.tune, bench.ship):
        shown = Inspector(theme_name="nocolor").info(method)
        assert "metric" in shown["definition"] and "**" not in shown["definition"]
        assert shown["docstring"] == inspect.getdoc(method)


def runs_here(entry):
    return entry.example and "ssh://" not in entry.example  # No test goes to another machine.


@needs_tensorrt
@pytest.mark.parametrize("entry", list(filter(runs_here, ENTRIES)), ids=lambda entry: entry.title)
def test_an_example_is_true(entry, tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parent / "ship/fixtures/device-v1.json", tmp_path / "device-run.json")
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "example"}
    exec(re.search(r"```python\n(.*?)```", reference.PAGE.read_text(encoding="utf-8"), re.DOTALL)[1], variables)
    example = doctest.DocTestParser().get_doctest(entry.example, variables, entry.title, None, 0)
    said = []
    try:
        failed, tried = doctest.DocTestRunner(verbose=False).run(example, out=said.append)
    finally:
        wb.unregister()
    assert tried and not failed, "".join(said)

"""Releases share a conversion only where each would have given the same alone."""

import pytest

import workbench as wb
from tests.faults.cases import CASES
from tests.oracles import floats, one_node
from tests.targets.rows import ROWS
from workbench.bench import setup_of
from workbench.check.verdict.verdict import quick_blockers
from workbench.compile.loaded import Loaded
from workbench.faults.fault import FAULTS
from workbench.targets.releases import RELEASES


@pytest.mark.parametrize("name", ROWS)
def test_the_table_changes_where_a_limit_is_lifted(name):
    row = ROWS[name]
    inputs = {x.name: row.inputs[x.name] for x in row.model.graph.input}
    table = wb.load(row.model, inputs).compatibility().set_index("target")
    assert table.blockers[f"tensorrt:{row.last}"] == 1
    if row.first:
        assert table.blockers[f"tensorrt:{row.first}"] == 0


@pytest.mark.parametrize("name", [fault.name for fault in FAULTS if fault.is_confirmed and not fault.gpus])
def test_a_known_fault_blocks_just_the_releases_that_it_blocks_alone(name):
    case = CASES[name]
    table = wb.load(case.model(), **case.shapes).compatibility().set_index("target")
    for release in RELEASES:
        alone = wb.load(case.model(), target=f"tensorrt:{release}", **case.shapes)
        assert table.blockers[f"tensorrt:{release}"] == len(quick_blockers(setup_of(alone).conversion))


def test_a_model_that_all_take_is_converted_once_for_each_width_of_integers_and_for_rtx(monkeypatch):
    inputs = {"x": floats(2, 3)}
    bench = wb.load(one_node("Relu", inputs, opset=17), inputs)
    titles = []
    convert = Loaded.convert

    def counted(loaded, *arguments):
        titles.append(loaded.target.title)
        return convert(loaded, *arguments)

    monkeypatch.setattr(Loaded, "convert", counted)
    assert not bench.compatibility().blockers.any()
    assert titles == ["TensorRT 8.5", "TensorRT 10.0", "TensorRT-RTX"]

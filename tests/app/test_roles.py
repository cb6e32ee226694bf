"""The roles that a user gave to `load` stay with their model."""

import onnx
import pytest

import workbench as wb
from tests.app.clicks import click, pasted, reopened, session_of
from tests.graphs import parsed

MODEL = """g (float[1, 4] x, float[1, 4] keep, float[1, 4] mask) => (float[1, 4] y) {
    a = Mul(x, keep)  y = Mul(a, mask)
}"""
ROLES = {"keep": "mask"}


@pytest.fixture
def path(tmp_path):
    onnx.save(parsed(MODEL), tmp_path / "first.onnx")
    return tmp_path / "first.onnx"


@pytest.mark.parametrize("is_file", [True, False])
def test_roles_outlast_reopening(path, is_file):
    bench = wb.load(path if is_file else onnx.load(path), roles=ROLES)
    session = session_of(bench)
    # The form sends only its own fields.
    click(session, "open_model", model="", profiles=[{}], state=None, target="rtx:sm86")
    shown = reopened(session, dynamic_batch="2")
    assert not shown["error"] and shown["model"]["settings"]["target"] == "rtx:sm86"
    assert bench.roles["keep"] == pasted(session, bench=bench)["bench"].roles["keep"] == "mask"
    assert ("roles={'keep': 'mask'}" in shown["code"][1]) == is_file


def test_roles_do_not_pass_to_another_model_with_the_same_inputs(path):
    bench = wb.load(path, roles=ROLES)
    other = path.with_name("second.onnx")
    other.write_bytes(path.read_bytes())
    shown = reopened(session_of(bench), model=str(other))
    assert shown["model"]["name"] == "second" and bench.roles["keep"] == "data"
    assert "roles=" not in shown["code"][1]


def test_an_inputs_panel_says_its_role_and_where_that_comes_from(path):
    session = session_of(wb.load(path, roles=ROLES))
    inputs = [node for node in session.topics["graph"]["nodes"] if node["kind"] == "input"]
    roles = {node["name"]: session.detail(node["key"])["role"] for node in inputs}
    assert roles == {"x": "", "keep": "mask, set by you", "mask": "mask, guessed from its name and type"}

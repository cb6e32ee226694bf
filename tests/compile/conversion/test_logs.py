"""What a node's log says: the importer's reasons, its layers in words, its sizes and its counts."""

import re
from types import CodeType, FunctionType

import numpy as np
import pytest

import workbench as wb
from tests.control_models import NATIVE, X
from tests.graphs import parsed
from tests.network.layer_cases import CASES, network_of
from workbench import ops
from workbench.app.graph_data import placed_nodes
from workbench.app.node_data import node_detail
from workbench.bench import setup_of
from workbench.compile.conversion.bodies import steps_inside
from workbench.compile.conversion.layer_lines import LayerWriter, caption_of
from workbench.importers.registry import IMPORTERS
from workbench.network import dims
from workbench.network.catalogue import layer_kinds
from workbench.network.layer import Layer
from workbench.ops.builder import Reason
from workbench.samples import sample_folder

SAYING = {"serves", "lowers_as", "note"}


def sample(name):
    return wb.load(sample_folder(name) / "model.onnx", inputs=sample_folder(name) / "inputs.npz")


def last_step(text, **options):
    return wb.load(parsed(text), **options).convert()[-1]


def says_how(step):
    """The importer itself has said how the layers that are left serve the node."""
    made = {None, *(y for call in step.calls for y in call.outputs)}
    return any(each.kind == "way" and each.value in made and each.text for each in step.reasons)


@pytest.mark.parametrize("name", ["digits", "transformer", "decoder", "broken"])
def test_each_node_of_the_samples_gives_a_reason(name):
    steps = [each for step in sample(name).convert() for each in step.walk()]
    adding = [step for step in steps if step.calls and not step.inner]
    assert adding and [step.node for step in adding if not says_how(step)] == []
    assert [step.node for step in steps if step.converted and not (step.notes or step.change)] == []
    assert all(step.log for step in steps)


def names_reached(function, seen):
    """Every name that a function uses, and those of the importers' functions that it calls or closes over."""
    if function in seen or not function.__module__.startswith("workbench.importers"):
        return set()
    seen.add(function)
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    names = {name for code in codes for name in code.co_names}
    near = [*map(function.__globals__.get, names), *(cell.cell_contents for cell in function.__closure__ or ())]
    return names.union(*(names_reached(each, seen) for each in near if isinstance(each, FunctionType)))


def test_every_importer_can_give_a_reason():
    reached = {(each.op, each.since): names_reached(each.call.function, set()) for each in IMPORTERS if each.is_ours}
    assert len(reached) > 150
    # The converter says what a constant is, and the other two refuse every node.
    silent = {op for op, names in reached.items() if not names & SAYING}
    assert silent == {("Constant", 1), ("HammingWindow", 29), ("Scan", 8)}


def test_every_kind_of_layer_has_words_of_its_own():
    assert {kind.__name__ for kind in layer_kinds() if kind.describe is Layer.describe} <= {"Opaque", "Plugin"}
    for kind, arrays, function in CASES.values():
        for call, line in LayerWriter({}, {}).lines(network_of(arrays, function).calls):
            assert line.action and caption_of(call) and "None" not in line.action, kind


def test_a_layer_reads_in_words_and_keeps_its_properties():
    step = last_step("g (int64[n] x) => (float[n] y) { y = Cast<to = 1>(x) }")
    assert step.layers == ["Cast: convert 'x' to float32 -> 'y', float32[n]"]
    assert step.lines[0].exact == "Cast(to_type=float32) of int64[n]"


def test_a_helper_layer_says_why_it_is_there_and_a_condition_is_a_limit():
    step = last_step("g (float[n, m] a, float[k] b) => (float[n, m] y) { y = Add(a, b) }")
    helper, main = step.lines
    assert (helper.kind, main.kind, main.why) == ("Unsqueeze", "ElementWise", "")
    assert "only between equal ones" in helper.why and helper.why in step.log
    assert any("are m and k" in limit for limit in step.limits)


def test_a_layer_on_the_way_to_a_helper_names_it():
    step = last_step("g (float[n] x) => (float[] y) <int64[2] pads = {1, 2}> { y = Pad(x, pads) }")
    _, first_sum, sizes, padding = step.lines
    assert first_sum.why == "It is a step towards t3."
    assert sizes.result.startswith("t3,") and "both paddings" in sizes.why
    assert padding.why == ""


def test_a_loop_is_no_step_towards_the_helpers_after_it():
    step = last_step("""g (float[n, 2, 3] x, float[1, 15, 3] w, float[1, 15, 5] r) => (float[] h) {
        "", h = GRU<hidden_size = 5>(x, w, r) }""")
    outer = [line for line in step.lines if not line.depth]
    assert [line.kind for line in outer if not line.why] == ["Loop"]
    assert "reset gate" in step.log


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ("y = Mul(w, w)", "inputs are all constants"),
        ("y = Split<num_outputs = 1>(w)", "inputs are all constants"),
        ("s = Shape<start = 1>(x)  y = Cast<to = 1>(s)", "inputs are all constants"),
        ("y = Cast<to = 1>(x)", "float32 already"),
    ],
)
def test_a_node_without_layers_speaks_of_none(node, words):
    step = last_step(f"g (float[n, 2] x) => (float[] y) <float[2] w = {{1, 2}}> {{ {node} }}")
    assert words in step.log and not step.layers and not step.limits
    assert not any(kind in step.log for kind in ("ElementWise", "Slice", "Cast layer"))


def test_the_reasons_of_a_refused_attempt_are_not_kept():
    step = last_step("g (float[3] a, float[3] b) => (float[3] y) { y = Mod<fmod = 1>(a, b) }")
    assert step.change and step.notes == () and step.limits == []


def test_no_sentence_is_made_for_a_verdict_and_none_reaches_it(monkeypatch):
    bench = sample("transformer")
    with monkeypatch.context() as patched:
        patched.setattr(Reason, "text", property(lambda _: pytest.fail("A reason was put into words.")))
        bench.convert()
        table = bench.support()
    assert set(table.reason) == {""}
    assert "importer-decision" not in {note.code for note in bench.verdict(quick=True).notes}


def test_a_users_note_may_wait_until_it_is_read():
    @wb.importer("Twice", domain="acme")
    def twice(x):
        ops.note(lambda: f"It doubles {x.phrase}.")
        return x + x

    try:
        step = last_step("g (float[n] x) => (float[n] y) { y = acme.Twice(x) }")
        assert step.notes == ("It doubles a tensor of shape [n].",)
    finally:
        wb.unregister()


def test_an_unknown_size_is_named_after_its_node():
    text = """g (int64 n) => (int64[] y) <int64 zero = {0}, int64 one = {1}, int64 two = {2}> {
        half = Div(n, two)  y = Range(zero, half, one) }"""
    step = last_step(text, inputs={"n": np.array(6)})
    assert str(step.outputs[0]) == "y: tensor int64[?(half)]"


def test_two_unknown_sizes_of_one_node_differ_in_name_and_two_of_one_name_in_value():
    sizes = []
    for _ in range(2):
        token = dims.size_source.set(dims.SizeSource("node"))
        sizes += [dims.fresh_size(), dims.fresh_size()]
        dims.size_source.reset(token)
    assert [f"{size}" for size in sizes] == ["?(node)", "?(node #2)"] * 2
    assert len(set(sizes)) == len(set(map(str, sizes))) == 4


def test_the_last_row_has_a_plain_size():
    text = """g (float[n, 4] x) => (float[] y) <int64[1] last = {-1}, int64[1] end = {9223372036854775807},
        int64[1] axis = {0}> { row = Slice(x, last, end, axis)  y = Div(x, row) }"""
    row, quotient = wb.load(parsed(text)).convert()
    assert [step.outputs[0].type_text for step in (row, quotient)] == ["float32[min(n, 1), 4]", "float32[n, 4]"]


def bodies(text, **options):
    """The step of each node in the bodies of the last one."""
    bench = wb.load(parsed(text), **options)
    graph = setup_of(bench).loaded.model.ir.graph
    return {step.node: step for step in steps_inside(graph[-1], bench.convert()[-1])}


def if_on(condition, otherwise="q = Neg(x)"):
    return f"""g (float[2] x, bool given) => (float[2] y) <bool stored = {{1}}, bool no = {{0}}> {{ known = Not(no)
        y = If({condition})<then_branch = t () => (float[2] p) {{ p = Exp(x) }},
            else_branch = e () => (float[2] q) {{ {otherwise} }}> }}"""


@pytest.mark.parametrize(("condition", "layers"), [("known", 0), ("stored", 0), ("given", 1)])
def test_a_branch_that_never_runs_adds_no_layer(condition, layers):
    found = bodies(if_on(condition))
    assert (len(found["p"].layers), len(found["q"].layers)) == (1, layers)
    assert ("never runs" in found["q"].log) == (not layers)
    assert found["q"].inputs[0].type_text == "float32[2]"


def test_a_branch_that_is_not_converted_shows_the_types_that_it_declares():
    text = if_on("stored", "r = Neg(x)  q = Abs(r)").replace("(float[2] q)", "(float[2] q) <float[2] r>")
    assert bodies(text)["q"].inputs[0].type_text == "float32[2]"


def test_an_unread_node_is_told_from_one_whose_branch_never_runs():
    found = bodies(if_on("known").replace("p = Exp(x)", "unread = Abs(x)  p = Exp(x)"))
    start = "It converts to 1 layer, but the network has none, as 'y'"
    assert found["unread"].notes == (f"{start} does not need the result.",)
    assert found["q"].notes == (f"{start} never runs its branch.",)


def test_a_good_branch_beside_a_failed_one_says_what_became_of_its_layers():
    good = bodies(if_on("given", "q = acme.Mystery(x)"))["p"]
    assert good.layers == []
    assert good.notes == ("It converts to 1 layer, but the network has none, as 'y' failed.",)


def test_a_node_of_an_unrolled_loop_has_the_layers_of_all_its_copies_and_its_types():
    found = bodies("""g (float[2] x) => (float[] y) <int64 three = {3}, bool yes = {1}, float[1] first = {3}> {
        y = Loop(three, yes, first)<body = b (int64 i, bool go, float[] s) => (bool on, float[] next) {
            on = Identity(go)  w = Neg(s)  next = Concat<axis = 0>(w, x) }> }""")
    assert [len(found[name].layers) for name in ("on", "w", "next")] == [0, 2, 3]  # The first Neg is folded.
    negation = found["w"]
    assert [line.why for line in negation.lines] == ["", ""]
    assert [port.type_text for port in (*negation.inputs, *negation.outputs)] == ["float32[3]"] * 2


def test_a_body_reads_only_names_that_the_model_or_the_log_explains():
    step = last_step(NATIVE["if-in-loop"][0], inputs=X)
    assert "test whether 'i' is greater than 0 -> 'late'" in step.outline[1]
    assert "multiply 's' by 'w' -> 'a'" in step.outline[3]
    cell = last_step("""g (float[n, 2, 3] x, float[1, 5, 3] w, float[1, 5, 5] r) => (float[] h) {
        "", h = RNN<hidden_size = 5>(x, w, r) }""")
    read = {name for line in cell.lines for name in re.findall(r"\bt\d+", line.action)}
    assert read <= {name for line in cell.lines for name in re.findall(r"\bt\d+", line.result)}
    assert "state 1" in cell.log and "a slice of" in cell.log


@pytest.mark.parametrize(("pads", "is_said"), [("1, 1, 1, 1", False), ("0, 0, 0, 0", True)])
def test_a_limit_that_only_an_empty_axis_could_break_is_left_out(pads, is_said):
    step = last_step(
        f"g (float[1, 2, h, w] x, float[2, 2, 3, 3] k) => (float[] y) {{ y = Conv<pads = [{pads}]>(x, k) }}"
    )
    assert any("padded axis" in limit for limit in step.limits) == is_said


def test_a_slice_that_reverses_and_a_bias_that_gains_axes_say_so():
    text = """g (float[3, 2] x) => (float[] y) <int64[1] last = {-1}, int64[1] before = {-9}, int64[1] axis = {0},
        float[2] bias = {1, 2}> { turned = Slice(x, last, before, axis, last)  y = Add(turned, bias) }"""
    turned, added = wb.load(parsed(text)).convert()
    assert "reverses" in turned.log and "cuts a part" not in turned.log
    assert "stored with more axes" in added.log and "float32[1, 2]" in added.lines[0].exact


def test_the_panel_names_the_type_of_a_cast():
    bench = wb.load(parsed("g (int32[2] x) => (float[2] y) { y = Cast<to = 1>(x) }"))
    placed = placed_nodes(setup_of(bench).loaded.model.ir, bench.convert())
    assert node_detail(placed["y"], "")["attributes"] == [["to", "float32 (1)"]]

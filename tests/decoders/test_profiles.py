import json

import onnx
import pytest

import workbench as wb
from tests.graphs import parsed
from tests.oracles import assert_same, floats, ints, needs_tensorrt, run_onnxruntime
from tests.stateful_models import DECODER, decoder
from workbench.bench import setup_of
from workbench.cli import main
from workbench.samples import sample_folder
from workbench.support.errors import BadInput

RELU = parsed("g (float[n,4] x) => (float[n,4] y) { y = Relu(x) }")


def ranges(bench, name):
    return [profile[name] for profile in setup_of(bench).options.profiles]


def test_an_end_that_is_left_out_is_opt():
    bench = wb.load(
        RELU, {"x": floats(2, 4)}, profiles=[{"opt_shapes": "n=2"}, {"opt_shapes": "x:8x4", "max_shapes": "n=9"}]
    )
    assert ranges(bench, "x") == [((2, 4),) * 3, ((8, 4), (8, 4), (9, 4))]
    assert not bench.notes
    assert (
        "outside the profile"
        in wb.load(RELU, {"x": floats(3, 4)}, profiles=[{"shapes": "n=2"}, {"shapes": "n=4"}]).notes[0]
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"profiles": []}, "one dict or more"),
        ({"profiles": {"opt_shapes": "n=1"}}, "one dict or more"),
        ({"profiles": [{"minShapes": "n=1"}]}, "Profile 0 can't be"),
        ({"profiles": [{"shapes": "n=1"}, {"min_shapes": "n=3", "max_shapes": "n=2"}]}, "Profile 1: For dimension 'n'"),
        ({"profiles": [{"shapes": "n=1"}], "max_shapes": "n=2"}, "Both profiles and shapes"),
    ],
)
def test_bad_profiles(given, cause):
    with pytest.raises(BadInput, match=cause):
        wb.load(RELU, **given)


def test_the_verdict_covers_each_profile_and_not_what_lies_between():
    model = parsed("g (float[n] x) => (float[m,4] y) { y = Reshape(x, rows) }", constants={"rows": ints(-1, 4)})
    sound = wb.load(model, profiles=[{"shapes": "n=4"}, {"shapes": "n=12"}]).verdict()
    assert sound.converts and not sound.notes and "profile 1, with 'n' at 12 only" in sound.scope
    [blocker] = wb.load(model, profiles=[{"shapes": "n=4"}, {"shapes": "n=12", "max_shapes": "n=13"}]).blockers()
    assert blocker.reason.startswith("Profile 1: It can't run at the max")


def test_a_rewrite_holds_for_all_profiles():
    model = parsed(
        "g (float[n,4] x) => (float[n,2,2] y) { y = Reshape(x, frozen) }", constants={"frozen": ints(1, 2, 2)}
    )
    bench, many = wb.load(model, {"x": floats(1, 4)}, profiles=[{"shapes": "n=1"}, {"shapes": "n=5"}]), floats(5, 4)
    assert_same(run_onnxruntime(bench.repair().stages[0], {"x": many}), {"y": many.reshape(5, 2, 2)})


@needs_tensorrt
def test_the_proposed_profiles_build_as_one_engine():
    model, first = decoder()
    bench = wb.load(model, first, profiles=wb.load(model).decoder_profiles(4, 128))
    assert ranges(bench, "input_ids") == [((1, 1), (4, 64), (4, 128)), ((1, 1), (4, 1), (4, 1))]
    assert ranges(bench, "attention_mask") == [((1, 1), (4, 64), (4, 128)), ((1, 2), (4, 65), (4, 128))]
    assert [high[2] for _, _, high in ranges(bench, "past_key_values.0.key")] == [0, 127]
    verdict = bench.verdict()
    assert verdict.converts and verdict.built
    read = {x.name for step in bench.build().plan.steps for x in step.inputs}
    assert {"input_ids", "input_ids [profile 1]"} <= read


@pytest.mark.parametrize(("batch", "length"), [(0, 8), (1, 1), (1.5, 8)])
def test_a_proposal_needs_room(batch, length):
    with pytest.raises(BadInput, match="whole number"):
        wb.load(*decoder()).decoder_profiles(batch, length)


def test_the_flags_are_those_of_trtexec(capsys):
    model = str(DECODER / "model.onnx")
    prefill = ["--profile=0", "--minShapes=sequence=1", "--optShapes=sequence=8,past=0", "--maxShapes=sequence=16"]
    assert main(["check", model, "--quick", "--json", *prefill, "--profile=1", "--optShapes=sequence=1,past=9"]) == 0
    scope = json.loads(capsys.readouterr().out)["scope"]
    assert "prefill, 'sequence' from 1 to 16, 'total' from 1 to 16" in scope and "'total' at 10, 'past' at 9" in scope
    assert main(["check", model, "--quick", "--decoder-profiles", "2", "64"]) == 0
    assert "'past' from 1 to 63" in capsys.readouterr().out
    assert main(["check", model, "--quick"]) == 0
    assert "--decoder-profiles" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        main(["check", model, "--profile=1"])


@needs_tensorrt
def test_the_plan_is_that_of_the_samples_profile():
    profiles = [{"shapes": "n=1"}, {"min_shapes": "n=2", "max_shapes": "n=8"}]
    steps = wb.load(RELU, {"x": floats(3, 4)}, profiles=profiles).engine_plan().steps
    assert [step.outputs[0].shape for step in steps if step.nodes] == [(-1, 4)]


def test_a_length_that_follows_from_others_is_no_gap_in_a_profile():
    path = sample_folder("decoder") / "model.onnx"
    (note,) = wb.load(path, profiles=wb.load(path).decoder_profiles(2, 64)).verdict(quick=True).notes
    assert "must agree" in note


def test_a_true_gap_is_still_found_where_one_length_follows_another():
    model = parsed(
        """g (float[a] x, float[b] y, float[c] z) => (float[m, 4] r) {
            joined = Concat <axis = 0> (x, y)
            both = Add(joined, z)
            r = Reshape(both, rows)
        }""",
        constants={"rows": ints(-1, 4)},
    )
    bench = wb.load(model, shapes="a=4,b=4,c=8", max_shapes="a=12,b=4,c=16")
    assert "'a' must be a multiple of 4" in " ".join(bench.verdict(quick=True).notes)


def test_a_named_width_of_the_cache_is_not_emptied():
    model = onnx.load(sample_folder("decoder") / "model.onnx")
    for x in model.graph.input[3:]:
        x.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    bench = wb.load(model, sample_folder("decoder") / "inputs.npz")
    assert bytes(bench.generate([list(b"a decoder reads")], 4)[0].tolist()) == b" the"
    assert bench.decoder_profiles(1, 8)[1]["max_shapes"]["past_key_values.0.key"] == (1, 2, 7, 16)


def test_inputs_that_prove_little_get_a_note():
    assert "With no elements in 'x'" in wb.load(RELU, shapes="n=0").notes[-1]
    assert "With NaN in 'x'" in wb.load(RELU, {"x": floats(2, 4) * float("nan")}).notes[-1]

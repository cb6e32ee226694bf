import shlex

import pytest

import workbench as wb
from tests.oracles import floats, needs_tensorrt, one_node
from tests.ship.device import Device, manifest_of
from tests.ship.test_triton import configs_in
from tests.stateful_models import decoder, merged


def test_both_profiles_are_built_and_the_sample_runs_in_its_own(tmp_path):
    model, _ = decoder()
    later = wb.load(model, shapes="sequence=1,past=7")
    wb.load(model, later.inputs, profiles=later.decoder_profiles(2, 32), target="triton:24.08").ship(tmp_path / "out")
    words = shlex.split((tmp_path / "out" / "build.sh").read_text().replace("\\\n", ""), comments=True)
    assert words[words.index("--profile=1") + 3].startswith("--maxShapes=input_ids:2x1,attention_mask:2x32")
    device = Device(tmp_path / "out", "10.3")
    device.build()
    assert device.result().passed
    [config] = configs_in(tmp_path / "out").values()
    assert config.instance_group[0].profile == ["0", "1"] and config.input[3].dims == [2, -1, 16]
    assert config.max_batch_size == 2
    assert manifest_of(tmp_path / "out")["state"] == later.state


def test_an_old_trtexec_takes_one_profile(tmp_path):
    bench = wb.load(*decoder(), profiles=wb.load(*decoder()).decoder_profiles(1, 32), target="jetpack:6.0")
    with pytest.raises(wb.Unsupported, match="only one profile"):
        bench.ship(tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_each_branch_ships_with_its_own_engine_and_sample(tmp_path, precision):
    model, first = merged(ranks_differ=False)
    bench = wb.load(model, first, profiles=wb.load(model, first).decoder_profiles(1, 16), target="triton:24.08")
    bench.ship(tmp_path / "out", precision=precision)
    assert [stage["when"] for stage in manifest_of(tmp_path / "out")["stages"]] == bench.repair().when
    assert set(configs_in(tmp_path / "out")) == {"g_first", "g_later"}
    device = Device(tmp_path / "out", "10.3")
    assert len(device.build()) == 2
    run = device.result()
    assert run.passed and {f"logits where use_cache_branch is {each}" for each in ("true", "false")} <= {
        *run.table.output
    }
    assert not device.result(FAULT="scale").passed


@needs_tensorrt
def test_a_dynamic_input_that_is_also_an_output_gets_its_range():
    model = one_node("Relu", {"x": floats(2, 3)}, dynamic={"x": {0: "n"}})
    model.graph.output.append(model.graph.input[0])
    assert wb.load(model, max_shapes="n=4").repair().built

import json

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

import workbench as wb
from tests import staged_models
from tests.graphs import parsed
from tests.ship.device import contents, small
from tests.ship.test_folder import FIXTURES
from tests.ship.test_triton import configs_in
from workbench.ship.config_edits import EditDoesNotFit, with_edits
from workbench.support.errors import BadInput

SHIPPED = """name: "g"
platform: "tensorrt_plan"
# Up to 16.
max_batch_size: 16
default_model_filename: "old.plan"
input { name: "x" data_type: TYPE_FP32 dims: [8] }
output { name: "y" data_type: TYPE_FP32 dims: [8] }
dynamic_batching { }
"""
NEW_ENGINE = SHIPPED.replace("old.plan", "new.plan")
WIDER = NEW_ENGINE.replace("[8]", "[9]")
UNBATCHED = NEW_ENGINE.replace("16", "0").replace("[8]", "[-1, 8]").replace("dynamic_batching { }\n", "")
RESPELLED = """name: 'g'  platform: "tensorrt_plan"
max_batch_size : 16  # ours
input [
  {
    name: "x"  # the { image
    data_type: TYPE_FP32, dims: 8
  }
]
output: < dims: [ 8 ] name: "y" data_type: TYPE_FP32 >;
default_model_filename: "old.plan"
parameters { key: "a # b" value { string_value: "} \\" {" } }"""


def message(text):
    return text_format.Parse(text.removeprefix("\ufeff"), ModelConfig())


def merged(edited, new, shipped=SHIPPED):
    return with_edits(shipped, edited, new, is_triton=True, largest=message(new).max_batch_size or 16)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text + "instance_group [ { count: 2 } ]  # two\n",
        lambda text: text.replace("{ }", "{\n  max_queue_delay_microseconds: 500\n}"),
        lambda text: text.replace("dynamic_batching { }\n", ""),
        lambda text: text.replace("size: 16", "size: 8"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "# é",
    ],
)
def test_an_edit_survives_to_the_letter(edit):
    assert merged(edit(SHIPPED), WIDER) == edit(WIDER)


def test_another_spelling_is_no_edit_and_its_comments_stay():
    text = merged(RESPELLED, WIDER)
    wanted = message(WIDER)
    wanted.ClearField("dynamic_batching")
    wanted.parameters["a # b"].string_value = '} " {'
    assert message(text) == wanted and "# ours" in text and "# the { image" in text


def test_settings_come_and_go():
    mine = "version_policy { all { } }\n"
    assert merged(SHIPPED + mine, UNBATCHED) == UNBATCHED + mine
    assert merged(UNBATCHED + mine, SHIPPED, UNBATCHED) == SHIPPED + mine
    assert message(merged(SHIPPED.replace("size: 16", "size: 8"), SHIPPED.replace("16", "32"))).max_batch_size == 8


def test_a_user_may_batch_what_was_not_shown_to_be_safe():
    assert merged(SHIPPED, UNBATCHED, UNBATCHED.replace("new.plan", "old.plan")) == NEW_ENGINE


@pytest.mark.parametrize(
    ("old", "edit", "new", "said"),
    [
        ("size: 16", "size: 8", SHIPPED.replace("16", "4"), "at most 4"),
        ("size: 16", "size: 8", UNBATCHED, "now needs `max_batch_size: 0`"),
        ("{ }", "{ preferred_batch_size: [4, 16] }", SHIPPED.replace("16", "8"), "prefer a batch of 16"),
        ("{ }", "{ preserve_ordering: true }", UNBATCHED, "now needs none"),
        ('"y"', '"y" label_filename: "labels.txt"', WIDER, "label_filename.*now needs"),
        ("old.plan", "mine.plan", NEW_ENGINE, "mine.plan.*new.plan"),
        ("{ }", '{ } model_warmup { inputs { key: "x" value { dims: 8 } } }', WIDER, "model_warmup names 'x'"),
        ("{ }", "{", NEW_ENGINE, "ends inside a setting"),
        ("{ }", "{ } }", NEW_ENGINE, "line 8"),
        ('name: "x" ', "", WIDER, "now needs"),
    ],
)
def test_an_edit_that_no_longer_fits_is_refused(old, edit, new, said):
    with pytest.raises(EditDoesNotFit, match=said):
        merged(SHIPPED.replace(old, edit), new)


def test_edits_outlast_several_shipments_and_a_refusal_changes_nothing(tmp_path):
    def ship(most, **options):
        model = parsed("g (float[n, 8] x) => (float[n, 8] y) { y = Tanh(x) }", opset=17)
        return wb.load(model, shapes="n=1", max_shapes=f"n={most}", target="triton:24.08").ship(tmp_path, **options)

    ship(16)
    path = tmp_path / "triton/g/config.pbtxt"
    path.write_text(path.read_text().replace("size: 16", "size: 8") + "instance_group { count: 2 }\n")
    for most, precision in ((32, None), (32, "fp16")):
        assert "edits-kept" in {note.code for note in ship(most, precision=precision).notes}
        config = configs_in(tmp_path)["g"]
        assert (config.max_batch_size, config.instance_group[0].count) == (8, 2)
        assert config.default_model_filename in (tmp_path / "build.sh").read_text()
    before = contents(tmp_path)
    with pytest.raises(BadInput, match=r"config.pbtxt no longer fit.*at most 4"):
        ship(4)
    with pytest.raises(BadInput, match="no such config"):
        model, inputs = staged_models.speech()
        model.graph.name = "other"
        wb.load(model, inputs, target="triton:24.08").ship(tmp_path)
    assert contents(tmp_path) == before


def test_edits_are_found_by_a_stored_manifest(tmp_path):
    stored = (FIXTURES / "manifest-v2-configs.json").read_text()
    (tmp_path / "manifest.json").write_text(stored)
    [(name, text)] = json.loads(stored)["configs"].items()
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text(text + "instance_group { count: 3 }\n")
    small("tensorrt:10.3").ship(tmp_path)
    assert configs_in(tmp_path)["g"].instance_group[0].count == 3

import json
import shutil

import onnx
import pytest

import workbench as wb
from tests.app.clicks import click, pasted, reopened, sample, session_of, words
from tests.graphs import parsed
from tests.oracles import needs_tensorrt
from tests.stateful_models import merged
from workbench.app.registry import ACTIONS
from workbench.app.settings import read_settings, settings_of
from workbench.bench import setup_of
from workbench.samples import sample_folder


def test_proposed_profiles_are_pythons_and_outlast_reopening():
    bench = sample("decoder")
    session = session_of(bench)
    wanted = setup_of(sample("decoder", profiles=bench.decoder_profiles(2, 16))).loaded
    reopened(session, profiles=ACTIONS["propose_profiles"](session, batch="2", length="16"))
    again = read_settings(wanted, settings_of(wanted))
    for loaded in (setup_of(bench).loaded, setup_of(pasted(session)["bench"]).loaded, again):
        assert len(loaded.profiles) == 2 and loaded.build_options() == wanted.build_options()
    assert "Built" in words(click(session, "build")["engine"])

    shown = click(session, "compare_steps", steps="3")["accuracy"]
    assert "Compared 3 steps" in words(shown) and "won't take step 2" in words(shown)
    assert shown["findings"][0]["tone"] == "fixable"
    ids = ", ".join(map(str, bench.generate([[1, 5, 9]], 4)[0]))
    assert words(click(session, "generate", tokens="[1, 5 9]", count="4")["generated"]) == f"Generated: {ids}"
    assert "not 'a'" in click(session, "generate", tokens="a", count="4")["error"]["cause"]


def test_steps_past_the_profiles_are_refused_and_the_profiles_have_names():
    bench = sample("decoder", profiles=sample("decoder").decoder_profiles(1, 8))
    session = session_of(bench)
    assert session.topics["model"]["profile_names"] == ["prefill", "decode"]
    assert "for decode, " in bench.verdict(quick=True).scope
    assert click(session, "generate", tokens="1 5 9", count="6")["generated"]
    cause = click(session, "generate", tokens="1 5 9", count="7")["error"]["cause"]
    assert "won't take token 7" in cause and "decode takes up to" in cause
    with pytest.raises(wb.WorkbenchError, match=r"token 1 .* prefill takes up to"):
        bench.generate([[1] * 9], 1)

    drift = bench.compare_steps(10)
    assert "steps-past-range" in {note.code for note in drift.nodes.notes}
    errors = drift.table[["error", "state_error"]].max(axis="columns")
    assert f"at step {drift.table.error.idxmax()}," in repr(drift)
    assert f"The nodes were compared at step {errors[::-1].idxmax()}." in repr(drift)


def test_with_a_tokenizer_the_prompt_and_the_answer_are_text(tmp_path):
    vocabulary = {f"w{n}": n for n in range(256)}
    words_model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"}
    content = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": words_model}
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    shutil.copy(sample_folder("decoder") / "model.onnx", tmp_path)
    bench = wb.load(tmp_path / "model.onnx")
    session = session_of(bench)
    beside = session.topics["model"]["tokenizer"]
    shown = click(session, "generate", tokens="w1 w5", count="3", tokenizer=beside)["generated"]
    assert " ".join(f"w{n}" for n in bench.generate([[1, 5]], 3)[0]) in words(shown)
    assert "not a tokenizer" in click(session, "generate", tokens="w1", count="1", tokenizer="no")["error"]["cause"]


def test_state_that_is_said_is_shown_and_outlasts_reopening(tmp_path):
    model = parsed("sum (float[2] x, float[2] a) => (float[2] y, float[2] b) { b = Add(x, a)  y = Relu(b) }")
    onnx.save(model, tmp_path / "sum.onnx")
    bench = wb.load(tmp_path / "sum.onnx")
    session = session_of(bench)
    assert bench.state == {}
    reopened(session, state={"a": "b"})
    shown = reopened(session, target="rtx:sm86")
    assert bench.state == pasted(session)["bench"].state == settings_of(setup_of(bench).loaded)["state"] == {"a": "b"}
    ends = {node["name"]: node for node in shown["graph"]["nodes"] if "state" in node}
    assert {name: node["state"] for name, node in ends.items()} == {"a": ["from", "b"], "b": ["to", "a"]}
    assert session.detail(ends["a"]["key"])["state"]["node"] == ends["b"]["key"]


@needs_tensorrt
def test_an_engine_for_each_branch_says_when_it_runs_and_is_saved(tmp_path):
    session = session_of(wb.load(*merged(ranks_differ=True)))
    for action, topic in {"repair": "repair", "build": "engine"}.items():
        assert "Stage 2 runs where 'use_cache_branch' is true." in words(click(session, action)[topic])
    message = click(session, "save_engine", path=str(tmp_path / "merged.engine"))["message"]
    assert message == f"Wrote {tmp_path / 'merged.1.engine'}, {tmp_path / 'merged.2.engine'}."

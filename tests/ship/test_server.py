from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from tests import staged_models
from tests.graphs import parsed
from tests.oracles import assert_same, floats, run_onnxruntime
from tests.ship.server import serving, why_no_server
from tests.ship.test_triton import with_plugins
from tests.stateful_models import decoder, greedy_without_cache, ids

pytestmark = [
    pytest.mark.skipif(bool(why_no_server()), reason=why_no_server()),
    pytest.mark.xdist_group("triton"),
]

SCORES = """{} (float[batch, 8] x, float[batch] gain) => (float[batch, 8] y, int64[batch] best)
<int64[1] last = {{1}}> {{
    column = Unsqueeze(gain, last)
    product = MatMul(x, w)
    scaled = Mul(product, column)
    y = Softmax <axis = {}> (scaled)
    best = ArgMax <axis = 1, keepdims = 0> (y)
}}"""
APART = parsed(SCORES.format("apart", 1), opset=17, constants={"w": floats(8, 8)})
MIXING = parsed(SCORES.format("mixing", 0), opset=17, constants={"w": floats(8, 8)})
# With this, a batch runs when it has four samples, however slowly they come.
WAIT_FOR_FOUR = "dynamic_batching { preferred_batch_size: 4 max_queue_delay_microseconds: 100000000 }"


def scores_inputs(count, seed=0):
    return {"x": floats(count, 8, seed=seed), "gain": floats(count, seed=seed + 1)}


def named(name, model, inputs):
    model.graph.name = name
    return model, inputs


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("server")
    options = {"target": "triton:24.08"}
    text, first = named("decoder", *decoder())
    benches = {
        "apart": wb.load(APART, scores_inputs(2), min_shapes="batch=1", max_shapes="batch=16", **options),
        "mixing": wb.load(MIXING, scores_inputs(2), min_shapes="batch=1", max_shapes="batch=16", **options),
        "speech": wb.load(*named("speech", *staged_models.speech()), max_shapes="n=9", **options),
        "lookup": wb.load(*named("lookup", *staged_models.lookup()), min_shapes="n=1", max_shapes="n=9", **options),
        "decoder": wb.load(text, first, profiles=wb.load(text, first).decoder_profiles(2, 32), **options),
    }
    benches["lookup"].apply("keep-on-host")
    for name, bench in benches.items():
        bench.ship(home / name)
    for name, model in (("apart", "apart"), ("lookup", "lookup_stage3")):
        config = home / name / "triton" / model / "config.pbtxt"
        config.write_text(config.read_text().replace("dynamic_batching { }", WAIT_FOR_FOUR))
        benches[name].ship(home / name)
    # The server must take this script's flag for plugins. Their model is not served, since onnxruntime lacks them.
    with serving(with_plugins(home / "plugin"), [home / name for name in benches], home / "served") as client:
        yield client


def at_once(server, model, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda inputs: server.infer(model, inputs), requests))


def test_one_stage_whose_samples_meet_gets_each_request_alone(server):
    requests = [scores_inputs(3, seed) for seed in (1, 3, 5)]
    for inputs, found in zip(requests, at_once(server, "mixing", requests), strict=True):
        assert_same(found, run_onnxruntime(MIXING, inputs))
    assert server.batches("mixing") == {1: 3}


def test_separate_requests_run_as_one_batch(server):
    requests = [scores_inputs(count, seed) for seed, count in enumerate((1, 2, 1))]
    answers = at_once(server, "apart", [each | {"gain": each["gain"][:, None]} for each in requests])
    for inputs, found in zip(requests, answers, strict=True):
        assert_same(found | {"best": found["best"][:, 0]}, run_onnxruntime(APART, inputs))
    assert server.batches("apart") == {4: 1}
    with pytest.raises(ConnectionError, match="<= 16"):
        server.infer("apart", {"x": floats(17, 8), "gain": floats(17, 1)})


def test_an_ensemble_hands_a_size_on_through_the_cpu(server):
    inputs = {"x": floats(9, 16, seed=4), "speed": np.float32([11.5])}
    assert_same(server.infer("speech", inputs), run_onnxruntime(staged_models.speech()[0], inputs))
    assert server.batches("speech_stage2_sizes") == {1: 1}


def test_an_ensemble_with_a_stage_on_the_host_is_batched(server):
    requests = [{"x": floats(count, 16, seed=count)} for count in (1, 3)]
    for inputs, found in zip(requests, at_once(server, "lookup", requests), strict=True):
        wanted = run_onnxruntime(staged_models.lookup()[0], inputs)
        assert found.pop("label")[:, 0].tolist() == wanted.pop("label").tolist()
        assert_same(found, wanted)
    assert server.batches("lookup_stage3") == {4: 1}


def test_a_decoder_generates_from_an_empty_cache(server):
    model, first = decoder()
    tokens = prompt = ids("a decoder reads")
    cache = {name: x for name, x in first.items() if name.startswith("past")}
    for start in (0, *range(prompt.size, prompt.size + 5)):
        step = {"input_ids": tokens[:, start:], "position_ids": np.arange(start, tokens.size)[None]}
        found = server.infer("decoder", step | cache | {"attention_mask": np.ones_like(tokens)})
        cache = {name: found[name.replace("past_key_values", "present")] for name in cache}
        tokens = np.hstack([tokens, found["logits"][:, -1:].argmax(-1)])
    np.testing.assert_array_equal(tokens[:, prompt.size :], greedy_without_cache(model, first, prompt, 6))

"""What runs without torch must compute what was trained in torch."""

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

from rulesight import SegmentConfig
from rulesight.nn.onnx import OnnxGraph
from rulesight.runs.weights import arrays_of, load_arrays
from rulesight.tasks.segment.graph.evidence import Grid, WorkingImage
from rulesight.tasks.segment.learn.networks.policies import Actor
from rulesight.tasks.segment.learn.networks.ready import ReadyNetwork
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.model import evidence
from rulesight.tasks.segment.model.decide import Search
from rulesight.tasks.segment.model.edges import cut_chances
from rulesight.tasks.segment.model.rater import perceptron
from rulesight.tasks.segment.model.segmenter import Networks, Segmenter
from rulesight.tasks.segment.model.weights import read_ready

COLOURS = np.moveaxis(data.immunohistochemistry()[:160, :192] / np.float32(255), -1, 0)
IMAGE = WorkingImage(1 - COLOURS.mean(0), Grid(1.0, (160, 192)), colours=1 - COLOURS)
COINS = WorkingImage(data.coins()[::2, ::2] / np.float32(255), Grid(1.0, (152, 192)))


def models(objects):
    weights = read_ready()
    config = SegmentConfig(images="a", out="b", diameter=(14, 34), objects=objects, network={"widths": weights.widths})
    in_torch = Model(config.completed())
    in_torch.start_from(weights)
    return in_torch, Segmenter.ready(config.completed())


def test_folding_the_description_in_changes_no_output():
    model, _ = models("dark")
    network = ReadyNetwork(read_ready().widths).eval()
    load_arrays(network, read_ready().network)
    with torch.no_grad():
        tuned = network(torch.from_numpy(COLOURS)[None], torch.from_numpy(model.description.for_network())[None])
        assert model.evidence(torch.from_numpy(IMAGE.channels)[None]).numpy() == pytest.approx(tuned.numpy(), abs=1e-3)


@pytest.mark.parametrize(("image", "objects"), [(IMAGE, "dark"), (COINS, "bright")])
def test_bytes_give_the_evidence_of_floats(image, objects):
    floats, integers = (vars(model.regions(image).evidence) for model in models(objects))
    assert floats["foreground"].max() > 0.5
    for name in "foreground", "boundary", "depth":
        assert np.abs(floats[name] - integers[name]).mean() < 0.1 * floats[name].std() + 0.005


def test_a_taught_network_gives_its_evidence_in_floats_and_once_settled_in_bytes():
    model, _ = models("dark")
    with torch.no_grad():
        model.evidence.unet.stem[1].weight *= 1.5
    expected = model.regions(IMAGE).evidence.foreground

    def stored():
        weights = {name: each.numpy() for name, each in model.stored().items()}
        return Networks.stored(model.config, weights, None).read(IMAGE.channels).foreground

    assert stored() == pytest.approx(expected, abs=1e-3)
    model.settle([IMAGE], read_ready())
    assert 1e-4 < np.abs(stored() - expected).mean() < 0.1 * expected.std() + 0.005


def test_a_deeper_policy_in_numpy_equals_that_in_torch():
    model, _ = models("dark")
    model.actor, regions = Actor(8, 3), model.regions(IMAGE)
    in_numpy = cut_chances(arrays_of(model.actor), model.reward, regions)
    assert in_numpy == pytest.approx(model.actions(regions), abs=1e-5)


def test_the_policy_and_the_rater_in_numpy_equal_those_in_torch():
    model, ready = models("dark")
    regions = model.regions(IMAGE)
    chances = ready.cut_chances(regions)
    assert np.ptp(chances) > 0.5
    assert chances == pytest.approx(model.actions(regions), abs=1e-4)
    features = Search(model.judge(regions)).verdicts.features
    expected = model.rater(torch.from_numpy(features)).detach().numpy()[:, 0]
    assert perceptron(ready.networks.rater, features) == pytest.approx(expected, abs=1e-4)
    assert ready.choose(regions).node_objects.tolist() == model.decide(regions).tolist()


@given(count=st.integers(1, 8), seed=st.integers(0, 99))
def test_every_view_is_turned_back(count, seed):
    planes, seen = np.random.default_rng(seed).random((1, 3, 4, 6), np.float32), set()
    assert evidence.from_views(lambda view: seen.add(view.tobytes()) or view, count)(planes) == pytest.approx(planes)
    assert len(seen) == count


def test_a_large_plane_is_read_in_parts_that_leave_no_seam(monkeypatch):
    model, channels = models("bright")[0], np.tile(COINS.channels, (1, 3, 3))
    whole = model.evidence.read(channels)
    monkeypatch.setattr(evidence, "_MOST_PIXELS", 400**2)
    assert 0 < np.abs(model.evidence.read(channels).foreground - whole.foreground).mean() < 2e-3


@given(st.lists(st.integers(0, 2**40), min_size=1), st.text(), st.lists(st.integers(1, 20), max_size=3))
def test_onnx_reads_the_graphs_that_we_write(numbers, text, shape):
    graph, constant = OnnxGraph(), np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    graph.add("some.domain.Thing", OnnxGraph.INPUT, constant, many=numbers, one=numbers[0], text=text)
    read = onnx.load_from_string(graph.model(5, 3)).graph
    (node,) = read.node
    assert (node.domain, node.op_type, node.input[0], node.output[0]) == (
        "some.domain",
        "Thing",
        "input",
        read.output[0].name,
    )
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    assert attributes == {"many": numbers, "one": numbers[0], "text": text.encode()}
    assert np.array_equal(onnx.numpy_helper.to_array(read.initializer[0]), constant)

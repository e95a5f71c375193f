import numpy as np
import PIL.Image
import pytest
import torch
from skimage import data

import rulesight
from rulesight.runs.folder import RunFolder
from rulesight.tasks.segment.learn.pretraining import network as pretraining
from rulesight.tasks.segment.model.weights import read_ready
from rulesight.tasks.segment.settings.pretraining import SHIPPED, PretrainConfig
from rulesight.training.loop import Loop

TINY = {"network": {"widths": (8, 16), "batch": 4}, "policy": {"images": 8}, "tensorboard": False, "device": "cpu"}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    return rulesight.train(PretrainConfig(out=tmp_path_factory.mktemp("own"), steps=20, **TINY)).path


def test_a_pretraining_that_is_stopped_in_every_stage_resumes_to_the_same_weights(own, tmp_path, monkeypatch):
    step, stopped = Loop._step, []

    def stop_once(loop):
        if loop.state.step == 18 and loop.stage.name not in stopped:  # between two series of paintings
            stopped.append(loop.stage.name)
            loop._save()
            raise KeyboardInterrupt
        step(loop)

    monkeypatch.setattr(Loop, "_step", stop_once)
    config = PretrainConfig(out=tmp_path, steps=20, resume=True, **TINY)
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            rulesight.train(config)
    assert read_ready(rulesight.train(config).path).digest == read_ready(own).digest
    assert stopped == ["evidence", "policy", "rating", "objects"]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_network_learns_the_evidence_unless_the_loss_is_turned_round(sign, tmp_path, monkeypatch):
    loss = pretraining.evidence_loss
    monkeypatch.setattr(
        pretraining, "evidence_loss", lambda *maps: loss(*maps) * (sign if torch.is_grad_enabled() else 1)
    )
    config = PretrainConfig(out=tmp_path, **TINY | {"network": TINY["network"] | {"steps": 40, "rate": 0.02}})
    with rulesight.training.Engine(config) as engine:
        engine.start(config, "")
        pretraining.pretrain_network(pretraining.ReadyNetwork((8, 16)), (), config, engine)
    (_, before), (_, after) = RunFolder(tmp_path).read_curves()["evidence"]["val/score"]
    assert (after > 0.7 * before) == (sign == 1)  # the scores are negative


@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
def test_a_bare_init_goes_on_from_the_shipped_weights(device, cli, tmp_path):
    if device != "cpu" and not torch.get_device_module(device).is_available():
        pytest.skip(f"there is no {device} device")
    gentle = "--steps", 2, "--network.batch", 4, "--network.rate", 1e-6, "--no-tensorboard", "--device", device
    cli("segment", "pretrain", "--init", "--out", tmp_path, *gentle)
    assert RunFolder(tmp_path).read_config(PretrainConfig).init == SHIPPED
    kernel = "unet.down.2.0.weight"
    assert read_ready(tmp_path).network[kernel] == pytest.approx(read_ready().network[kernel], abs=1e-3)
    assert rulesight.find(data.coins(), (35, 70), objects="bright", model=tmp_path).count > 20


def test_find_and_train_take_a_ready_model_of_ones_own(own, cli, tmp_path):
    PIL.Image.fromarray(image := data.coins()[:150]).save(tmp_path / "a.png")
    mine, shipped = (rulesight.find(image, (35, 70), objects="bright", model=model).labels for model in (own, None))
    assert not np.array_equal(mine, shipped)
    words = tmp_path / "a.png", "--diameter", 35, 70, "--objects", "bright"
    cli("segment", "train", *words, "--init", own, "--steps", 1, "--out", tmp_path / "run")
    assert rulesight.load(tmp_path / "run").config.network.widths == (8, 16)
    assert "to `predict`" in cli(
        "segment", "find", *words, "--model", tmp_path / "run", "--out", tmp_path / "o", code=2
    )
    assert "to `find`" in cli("segment", "predict", own, tmp_path / "a.png", "--out", tmp_path / "o", code=2)
    assert "--network.widths 8 16" in cli("segment", "pretrain", "--init", own, "--out", tmp_path / "more", code=2)


def test_changed_weights_are_refused(tmp_path):
    content = bytearray(SHIPPED.read_bytes())
    content[-1000] ^= 1
    (tmp_path / "copy.safetensors").write_bytes(content)
    with pytest.raises(rulesight.RunError, match=r"copy\.safetensors is damaged"):
        read_ready(tmp_path / "copy.safetensors")

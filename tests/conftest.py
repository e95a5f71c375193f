import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["OMP_NUM_THREADS"] = "1"  # Tests run side by side, and weights depend on the number of threads.

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

BLOSC = {"id": "blosc", "cname": "lz4"}


@pytest.fixture(autouse=True)
def ordinary_ctrl_c():
    # A shell starts background jobs with Ctrl-C ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture(scope="session")
def public():
    """Give the folder of a public data set, or skip the test."""
    root = Path(os.environ.get("RULESIGHT_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))

    def find(name):
        if not (root / name).exists():
            pytest.skip(f"the public data set {name} is not in {root}")
        return root / name

    return find


@pytest.fixture(scope="session")
def discs():
    """Give an image and its labels, with up to 16 discs that are 19 pixels across."""
    import numpy as np
    from scipy import ndimage

    def draw(count, seed=0):
        y, x = np.indices((128, 128))
        labels = (1 + y // 32 * 4 + x // 32) * (np.hypot(y % 32 - 16, x % 32 - 16) < 9.5)
        labels[labels > count] = 0
        light = ndimage.gaussian_filter(100.0 + 900 * (labels > 0), 1)
        return np.random.default_rng(seed).poisson(light).astype(np.uint16), labels

    return draw


@pytest.fixture
def cli(capsys):
    """Run a command, check its exit code, and give its standard error, or with --json what it printed."""
    from rulesight.cli.main import main

    def run(*words, code=0):
        capsys.readouterr()
        status = main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert status == code, err
        return json.loads(out) if "--json" in words and code < 2 else err

    return run


@pytest.fixture(scope="session")
def torchrun():
    """Run a script or module on two processes that meet on the loopback interface, and give what they printed."""

    def run(*words):
        launch = "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
        command = [sys.executable, "-m", "torch.distributed.run", *launch, *map(str, words)]
        loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=os.environ | loopback)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Give the folder of a small model with random weights, by its transformers type."""
    root = tmp_path_factory.mktemp("models")

    def folder(kind):
        import torch
        import transformers

        if not (root / kind).exists():
            builder, sizes = TINY_MODELS[kind]
            with torch.random.fork_rng():
                torch.manual_seed(0)
                getattr(transformers, builder)(transformers.AutoConfig.for_model(kind, **sizes)).save_pretrained(
                    root / kind
                )
        return str(root / kind)

    return folder


TINY_MODELS = {
    "resnet": ("ResNetModel", {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4, "layer_type": "basic"}),
    "segformer": (
        "SegformerForSemanticSegmentation",
        {
            "depths": [1] * 4,
            "hidden_sizes": [8] * 4,
            "num_attention_heads": [1] * 4,
            "decoder_hidden_size": 8,
            "id2label": {0: "Rock", 1: "car", 2: "sky", 3: "grass"},
        },
    ),
    "dinov2": (
        "Dinov2Model",
        {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 1, "mlp_ratio": 1, "image_size": 56},
    ),
    "seggpt": (
        "SegGptForImageSegmentation",
        {
            "hidden_size": 32,
            "mlp_dim": 64,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "image_size": [16, 8],
            "patch_size": 2,
            "pretrain_image_size": 8,
            "decoder_hidden_size": 16,
            "merge_index": 0,
            "intermediate_hidden_state_indices": [0, 1],
            "initializer_range": 0.1,
            "drop_path_rate": 0.0,
        },
    ),
}


@pytest.fixture(scope="session")
def write_store():
    """Write a Level 5 store in which four cars drive east at 0.2, 0.4, 0.6 and 0.8 m a frame, by a parked ego car."""

    def write(folder, scenes=1, frames=40, compressor=BLOSC, lights=True):
        import numcodecs
        import numpy as np

        interval = "<i8", (2,)
        lit = [("traffic_light_faces_index_interval", *interval)] * lights
        ego = [("ego_translation", "<f8", (3,)), ("ego_rotation", "<f8", (3, 3))]
        box = [("centroid", "<f8", (2,)), ("extent", "<f4", (3,)), ("yaw", "<f4")]
        arrays = {
            "scenes": np.zeros(scenes, [("frame_index_interval", *interval)]),
            "frames": np.zeros(
                scenes * frames, [("timestamp", "<i8"), ("agent_index_interval", *interval), *lit, *ego]
            ),
            "agents": np.zeros(scenes * frames * 4, [*box, ("track_id", "<u8"), ("label_probabilities", "<f4", (17,))]),
        }
        if lights:
            arrays["traffic_light_faces"] = np.zeros(
                0, [("face_id", "<U16"), ("traffic_light_face_status", "<f4", (3,))]
            )
        steps, agents = np.arange(scenes * frames), arrays["agents"]
        arrays["scenes"]["frame_index_interval"] = frames * (np.arange(scenes)[:, None] + (0, 1))
        arrays["frames"]["timestamp"] = 1571846891402547046 + 10**8 * steps
        arrays["frames"]["agent_index_interval"], arrays["frames"]["ego_rotation"] = (
            4 * (steps[:, None] + (0, 1)),
            np.eye(3),
        )
        agents["track_id"], agents["extent"], agents["label_probabilities"][:, 3] = (
            np.tile([1, 2, 3, 4], len(steps)),
            (4, 2, 1),
            1,
        )
        agents["centroid"] = agents["track_id"][:, None] * np.c_[
            0.2 * (steps % frames - frames / 2), 0 * steps + 4
        ].repeat(4, 0)
        for name, records in arrays.items():
            (folder / name).mkdir(parents=True)
            header = {"chunks": [50], "shape": [len(records)], "dtype": records.dtype.descr, "compressor": compressor}
            (folder / name / ".zarray").write_text(json.dumps(header))
            for index, start in enumerate(range(0, len(records), 50)):
                content = records[start : start + 50].tobytes().ljust(50 * records.itemsize, b"\0")
                (folder / name / str(index)).write_bytes(numcodecs.get_codec(compressor).encode(content))
        return folder

    return write

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public():
    """Give the folder of a public data set, or skip the test."""
    root = Path(os.environ.get("RULESIGHT_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))

    def find(name):
        if not (root / name).exists():
            pytest.skip(f"the public data set {name} is not in {root}")
        return root / name

    return find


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
        loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}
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

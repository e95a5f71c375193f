import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from rulesight.errors import InputError
from rulesight.nn.pretrained import load_pretrained, normalised, restored, stored
from rulesight.runs.weights import as_tensor


@pytest.mark.parametrize(
    "architecture",
    [{"model_type": "yoso"}, {"model_type": "upernet", "backbone_config": {"model_type": "timm_backbone"}}],
)
def test_a_run_cannot_name_a_model_type_that_fetches_code(architecture):
    with pytest.raises(InputError, match="is not loaded"):
        restored({"architecture.json": as_tensor(architecture)})


@torch.no_grad()
def test_a_dinov2_with_colours_of_its_own_sees_what_its_processor_would_give(tiny, tmp_path):
    folder = shutil.copytree(tiny("dinov2"), tmp_path / "mine")
    scaling = {"image_mean": [0.7, 0.6, 0.7], "image_std": [0.2, 0.3, 0.1]}
    processor = transformers.BitImageProcessorPil(do_resize=False, do_center_crop=False, **scaling)
    processor.save_pretrained(folder)
    pixels = np.random.default_rng(0).integers(256, size=(56, 56, 3), dtype=np.uint8)
    expected = transformers.AutoModel.from_pretrained(folder)(**processor(Image.fromarray(pixels), return_tensors="pt"))
    ours = restored(stored(load_pretrained(str(folder), "--backbone")))
    found = ours(normalised(torch.tensor(pixels).permute(2, 0, 1)[None] / 255))
    torch.testing.assert_close(found.last_hidden_state, expected.last_hidden_state, atol=1e-4, rtol=0)

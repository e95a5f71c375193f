"""A user's own segmenter, against the image processors of transformers."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from rulesight.errors import InputError
from rulesight.io.photos import Classes
from rulesight.nn.pretrained import restored, stored
from rulesight.tasks.enhance.segmenters import LOADER, OwnSegmenter

CLASSES = Classes(("sky", "rock"), ())
VIT = {"hidden_size": 8, "num_hidden_layers": 4, "num_attention_heads": 1, "intermediate_size": 8, "image_size": 64}
BEIT = VIT | {"out_indices": [1, 2, 3, 4], "use_absolute_position_embeddings": True}
STAGES = {"hidden_sizes": [8] * 4, "depths": [1] * 4}
KINDS = {
    "beit": ("Beit", BEIT),
    "data2vec-vision": ("Beit", BEIT),
    "dpt": ("DPT", VIT | {"backbone_out_indices": [0, 1, 2, 3], "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}),
    "mobilenet_v2": ("MobileNetV2", {"depth_multiplier": 0.1}),
    "mobilevit": ("MobileViT", {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "aspp_out_channels": 8}),
    "mobilevitv2": ("MobileViT", {"width_multiplier": 0.125, "aspp_out_channels": 8}),
    "segformer": ("Segformer", STAGES | {"num_attention_heads": [1] * 4, "decoder_hidden_size": 8}),
    "upernet": (
        "Segformer",
        {
            "backbone_config": {"model_type": "convnext", "out_indices": [1, 2, 3, 4]} | STAGES,
            "hidden_size": 8,
            "use_auxiliary_head": False,
        },
    ),
}
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, (256, 128, 64), (64, 64, 3)).astype(np.uint8))


def saved(kind, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, id2label=dict(enumerate(CLASSES.names)), **KINDS[kind][1])
    network = getattr(transformers, LOADER).from_config(config)
    for layer in network.modules():  # The usual small weights would let the image fade away before the logits.
        if isinstance(layer, torch.nn.Conv2d | torch.nn.ConvTranspose2d):
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_parameters()
    network.save_pretrained(folder)
    return network.eval()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "settings",
    [
        None,
        {"image_mean": [0.2, 0.4, 0.7], "image_std": [0.5, 0.3, 0.2], "do_flip_channel_order": False},
        {"do_normalize": False, "rescale_factor": 1 / 100},
    ],
)
@torch.no_grad()
def test_a_stored_segmenter_answers_as_it_does_behind_its_own_processor(kind, settings, tmp_path):
    network, processor = saved(kind, tmp_path), getattr(transformers, f"{KINDS[kind][0]}ImageProcessorPil")
    processor = processor(**settings or {})
    if settings:
        processor.save_pretrained(tmp_path)
    given = processor(PHOTO, do_resize=False, do_center_crop=False, return_tensors="pt")["pixel_values"]
    expected = network(given).logits

    trained = OwnSegmenter.pretrained(str(tmp_path), CLASSES)
    loaded = OwnSegmenter(restored(stored(trained.network), LOADER), len(CLASSES))
    loaded.head.load_state_dict(trained.head.state_dict())
    image = torch.tensor(np.array(PHOTO)).permute(2, 0, 1)[None] / 255
    assert (loaded(image) - expected).norm() < 1e-3 * expected.norm() < (loaded(image.flip(1)) - expected).norm()


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_takes_images_of_any_shape(kind, tmp_path):
    saved(kind, tmp_path)
    segmenter = OwnSegmenter.pretrained(str(tmp_path), CLASSES)
    for shape in (9, 9), (75, 131), (96, 96), (100, 100), (96, 128):
        assert segmenter(torch.rand(2, 3, *shape)).shape[:2] == (2, 2)


def test_a_damaged_preprocessor_config_is_named(tmp_path):
    saved("segformer", tmp_path)
    (tmp_path / "preprocessor_config.json").write_text("{")
    with pytest.raises(InputError, match=r"preprocessor_config\.json"):
        OwnSegmenter.pretrained(str(tmp_path), CLASSES)

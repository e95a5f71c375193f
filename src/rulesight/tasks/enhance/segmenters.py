"""Segmenters, which map images (B, 3, Y, X) from 0 to 1 to class logits at any coarser resolution."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.errors import InputError
from rulesight.io.photos import IGNORE, Classes
from rulesight.nn.pretrained import colour_statistics, load_pretrained, normalised
from rulesight.nn.resizing import resized

LOADER = "AutoModelForSemanticSegmentation"
_SMALLEST_SIDE = 64  # that the strides of common models allow


def stage_features(backbone: Any, images: Tensor) -> list[Tensor]:
    """Give the maps of a ResNet's stages, at strides 4, 8, 16 and 32."""
    maps = [backbone.embedder(normalised(images).contiguous(memory_format=torch.channels_last))]
    for stage in backbone.encoder.stages:
        maps.append(stage(maps[-1]))
    return maps[1:]


class Head(nn.Module):
    """Joins the coarser stages at stride 8, and sharpens the result with the finest."""

    def __init__(self, channels: Sequence[int], width: int, n_classes: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(
            nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(each, width, 1)) for each in channels[1:]
        )
        self.mix = nn.Sequential(
            nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, n_classes, 1)
        )
        self.fine = nn.Conv2d(channels[0], n_classes, 1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        def like(coarse: Tensor, fine: Tensor) -> Tensor:
            return functional.interpolate(coarse, fine.shape[2:], mode="bilinear")

        joined = sum(like(lateral(each), maps[1]) for lateral, each in zip(self.lateral, maps[1:], strict=True))
        return like(self.mix(joined), maps[0]) + self.fine(maps[0])


class TrainedSegmenter(nn.Module):
    def __init__(self, backbone: Any, width: int, n_classes: int) -> None:
        super().__init__()
        self.network = backbone.to(memory_format=torch.channels_last)
        self.head = Head(backbone.config.hidden_sizes, width, n_classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(stage_features(self.network, images))


class OwnSegmenter(nn.Module):
    """A user's model, whose outputs are put in the order of the classes file."""

    def __init__(self, network: Any, n_classes: int) -> None:
        super().__init__()
        self.network, self.head = network, _Conventions(n_classes)

    @classmethod
    def pretrained(cls, source: str, classes: Classes, ignored: Sequence[int] = ()) -> Self:
        """The model need not know the classes whose indices are `ignored`."""
        segmenter = cls(load_pretrained(source, "--segmenter", loader=LOADER), len(classes))
        labels = segmenter.network.config.id2label
        by_name = {_plain(str(name)): index for index, name in labels.items()}
        kept = [index for index in range(len(classes)) if index not in ignored]
        places = [by_name.get(_plain(classes.names[index])) for index in kept]
        in_order = kept if len(labels) == len(classes) else list(range(len(kept)))
        is_misplaced = any(place not in (None, index) for index, place in zip(in_order, places, strict=True))
        if None in places and (is_misplaced or len(labels) not in (len(classes), len(kept))):
            raise InputError(
                f"{source} has {len(labels)} classes, and none is named {classes.names[kept[places.index(None)]]!r}. "
                "Use its names in the classes file, list all its classes in its order, or --ignore this one."
            )
        segmenter.head.order.zero_()[kept] = torch.tensor(in_order if None in places else places)
        segmenter.head.mean, segmenter.head.spread = colour_statistics(source, segmenter.network)
        return segmenter

    def forward(self, images: Tensor) -> Tensor:
        images = (images - self.head.mean) / self.head.spread
        if (size := _input_size(self.network.config, *images.shape[2:])) != images.shape[2:]:
            images = resized(images, size)
        return self.network(pixel_values=images).logits[:, self.head.order]


def _input_size(config: Any, height: int, width: int) -> tuple[int, int]:
    """Keep an image's size where the model allows it. A plain DPT takes only squares, and two kinds only one size."""
    height, width = max(height, _SMALLEST_SIDE), max(width, _SMALLEST_SIDE)
    is_plain_dpt = config.model_type == "dpt" and config.backbone_config is None
    if (
        config.model_type == "data2vec-vision"
        or getattr(config, "is_hybrid", False)
        or (is_plain_dpt and height != width)
    ):
        return config.image_size, config.image_size
    return height, width


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


class _Conventions(nn.Module):
    """How a user's model wants its colours scaled, and where it has each class."""

    mean: Tensor
    spread: Tensor
    order: Tensor

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(3, 1, 1))
        self.register_buffer("spread", torch.ones(3, 1, 1))
        self.register_buffer("order", torch.arange(n_classes))


def pixel_loss(logits: Tensor, masks: Tensor, weights: Tensor | None = None) -> Tensor:
    """Give the mean cross-entropy at the logits' resolution, over the pixels of masks (B, Y, X) that have a class."""
    targets = functional.interpolate(masks[:, None].float(), logits.shape[2:], mode="nearest-exact")[:, 0].long()
    total = functional.cross_entropy(logits.float(), targets, weights, ignore_index=IGNORE, reduction="sum")
    return total / (targets != IGNORE).sum().clamp(min=1)

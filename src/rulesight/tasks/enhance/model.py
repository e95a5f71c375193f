"""The networks together, for images of any size."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.io.photos import Classes, Mask
from rulesight.metrics.quality import NiqeModel, grey_levels
from rulesight.nn.pretrained import load_pretrained, restored, stored
from rulesight.nn.resizing import resized
from rulesight.runs.weights import as_tensor, below, from_tensor, prefixed
from rulesight.tasks.enhance.config import EnhanceConfig
from rulesight.tasks.enhance.enhancers import Denoiser, make_enhancer
from rulesight.tasks.enhance.policies import CONTINUE, CountPolicy, StopPolicy, thumbnails
from rulesight.tasks.enhance.retired import TELLING_WEIGHT, AttentionUNet
from rulesight.tasks.enhance.samples import ignored_classes
from rulesight.tasks.enhance.segmenters import LOADER, OwnSegmenter, TrainedSegmenter
from rulesight.tiling import Scores, Tiling, Window

_MOST_PIXELS = 2_250_000  # in one pass through a network
_TILES = Tiling(1000, 50)
_COUNTING_SIDE = 1500


class Model(nn.Module):
    """Its methods take one image (1, 3, Y, X), from 0 to 1.

    Attributes:
        ignored: The indices of the classes that are never predicted.
        level: The mean value of the bright images, if the run stored it.
    """

    def __init__(self, segmenter: TrainedSegmenter | OwnSegmenter, classes: Classes, config: EnhanceConfig) -> None:
        super().__init__()
        self.segmenter, self.classes, self.max_passes = segmenter, classes, config.reinforce.max_passes
        self.ignored = ignored_classes(classes, config)
        self.enhancer = make_enhancer(config)
        self.denoiser = Denoiser() if config.enhancer in ("exposure", "gan") and config.denoiser.steps else None
        self.policy = (
            CountPolicy(len(classes), self.max_passes)
            if config.policy == "count"
            else StopPolicy(recurrent=config.policy == "recurrent")
        )
        self.niqe: NiqeModel | None = None
        self.level: float | None = None
        self.eval()

    @classmethod
    def pretrained(cls, classes: Classes, config: EnhanceConfig) -> Self:
        if config.segmenter:
            return cls(
                OwnSegmenter.pretrained(config.segmenter, classes, ignored_classes(classes, config)), classes, config
            )
        backbone = load_pretrained(config.backbone, "--backbone", "resnet")
        return cls(TrainedSegmenter(backbone, config.head.width, len(classes)), classes, config)

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor], config: EnhanceConfig) -> Self:
        classes, network = Classes.from_plain(from_tensor(weights["classes"])), below("pretrained", weights)
        if config.segmenter:
            model = cls(OwnSegmenter(restored(network, LOADER), len(classes)), classes, config)
        else:
            model = cls(TrainedSegmenter(restored(network), config.head.width, len(classes)), classes, config)
        if TELLING_WEIGHT in weights:
            model.enhancer = AttentionUNet(config.gan.width).eval()
        if not below("own.denoiser", weights):
            model.denoiser = None
        if "level" in weights:
            model.level = from_tensor(weights["level"])
        model.own_parts().load_state_dict(below("own", weights))
        if niqe := below("niqe", weights):
            model.niqe = NiqeModel(niqe["mean"].numpy(), niqe["covariance"].numpy())
        return model

    def own_parts(self) -> nn.ModuleDict:
        parts = {"head": self.segmenter.head, "enhancer": self.enhancer, "policy": self.policy}
        return nn.ModuleDict(parts | ({"denoiser": self.denoiser} if self.denoiser else {}))

    def weights(self) -> dict[str, Tensor]:
        niqe = {name: torch.tensor(values) for name, values in vars(self.niqe).items()} if self.niqe else {}
        return {
            **prefixed("pretrained", stored(self.segmenter.network)),
            **prefixed("own", self.own_parts().state_dict()),
            **prefixed("niqe", niqe),
            "classes": as_tensor(vars(self.classes)),
            "level": as_tensor(self.level),
        }

    def logits(self, images: Tensor) -> Tensor:
        """Give the segmenter's logits, with those of the ignored classes far below all others."""
        logits = self.segmenter(images)
        if not self.ignored:
            return logits
        is_ignored = torch.tensor([index in self.ignored for index in range(len(self.classes))], device=logits.device)
        return torch.where(is_ignored[:, None, None], logits.amin(1, keepdim=True) - 10, logits)

    @torch.no_grad()
    def segment(self, image: Tensor) -> Mask:
        def logits(window: Window) -> Tensor:
            tile = image[..., window[0], window[1]]
            return resized(self.logits(tile), tile.shape[2:])[0]

        if image[0, 0].numel() <= _MOST_PIXELS:
            return logits((slice(None),) * 2).max(0).indices.byte().cpu().numpy()
        return _TILES.best_classes(lambda window: logits(window).softmax(0).cpu().numpy(), tuple(image.shape[2:]))

    @torch.no_grad()
    def passes(self, image: Tensor) -> Iterator[Tensor]:
        """Yield the image, and then, without end, the result of one more pass. Each still has its noise."""
        in_tiles = getattr(self.enhancer, "needs_tiles", False) and image[0, 0].numel() > _MOST_PIXELS
        while True:
            yield image
            image = (_by_tiles(self.enhancer, image, _TILES) if in_tiles else self.enhancer(image)).clamp_(0, 1)

    @torch.no_grad()
    def finished(self, image: Tensor, passes: int) -> Tensor:
        """Remove the noise from the result of the last pass. An image that got no pass stays as it is."""
        if self.denoiser is None or not passes:
            return image
        in_tiles = image[0, 0].numel() > _MOST_PIXELS
        return (_by_tiles(self.denoiser, image, _TILES) if in_tiles else self.denoiser(image)).clamp_(0, 1)

    @torch.no_grad()
    def brighten(self, image: Tensor, count: int | None = None, tile: int | None = None) -> tuple[Tensor, float]:
        """Make `count` passes, or else as many as the policy chooses. For tiles, give their mean number."""
        if count is not None:
            return self.finished(next(islice(self.passes(image), count, None)), count), count
        if tile is not None:
            counts = []

            def brighten_tile(part: Tensor) -> Tensor:
                result, passes = self.brighten(part)
                counts.append(passes)
                return result

            return _by_tiles(brighten_tile, image, Tiling(tile, tile * 5 // 18)), float(np.mean(counts))
        if isinstance(self.policy, CountPolicy):
            small = resized(image, [min(side, _COUNTING_SIDE) for side in image.shape[2:]])
            return self.brighten(image, int(self.policy(self.policy.view(small, self.logits(small))).argmax()))
        memory = None
        for done, current in enumerate(self.passes(image)):
            logits, memory = self.policy(thumbnails(current)[None], memory)
            if done == self.max_passes or logits.argmax() != CONTINUE:
                break
        return self.finished(current, done), done

    def quality(self, image: Tensor) -> float:
        """Give NIQE, or NaN if there is none."""
        return self.niqe.score(grey_levels(image[0].cpu().numpy())) if self.niqe else np.nan


def _by_tiles(change: Callable[[Tensor], Tensor], image: Tensor, tiling: Tiling) -> Tensor:
    def changed(window: Window) -> Scores:
        return change(image[..., window[0], window[1]])[0].cpu().numpy()

    result = torch.empty_like(image)
    for rows, pixels in tiling.blend(changed, tuple(image.shape[2:])):
        result[0, :, rows] = torch.from_numpy(pixels)
    return result

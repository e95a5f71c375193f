"""The networks that give evidence, in torch: one that starts from the ready model, and one from random weights."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from rulesight.nn.unet import UNet
from rulesight.runs.weights import arrays_of
from rulesight.tasks.segment.graph import Evidence
from rulesight.tasks.segment.images.tiles import STRIDE
from rulesight.tasks.segment.learn.networks.ready import N_INPUTS, ReadyNetwork, network_inputs
from rulesight.tasks.segment.model.evidence import POWER_OF_VIEWS, Maps, OnnxNetwork, read_evidence
from rulesight.tasks.segment.settings import LENGTH


class EvidenceNetwork(nn.Module):
    """Maps the channels of working images (B, C, *sides) to foreground logit, boundary logit and depth."""

    def __init__(self, unet: UNet, objects: str) -> None:
        super().__init__()
        self.unet, self.objects = unet, objects

    @torch.no_grad()
    def shift_foreground(self, logit: float) -> None:
        assert self.unet.head.bias is not None
        self.unet.head.bias[0] += logit

    def read(self, channels: Maps, views: int | None = None) -> Evidence:
        """Give the evidence of one working image (C, *sides). The network must be in evaluation mode."""
        raise NotImplementedError

    def _as_tensor(self, images: Maps) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(images, np.float32)).to(self.unet.head.weight.device)


def as_chances(logits: Tensor) -> Maps:
    maps = logits.contiguous().nan_to_num_(-1e3, 1e3, -1e3)  # A network that diverged finds nothing, and is refused.
    maps[:, :2].sigmoid_()
    return maps.cpu().numpy()


class GreyEvidence(EvidenceNetwork):
    """Reads grey images or stacks, and learns everything from the synthetic images of one description."""

    def __init__(self, ndim: int, widths: Sequence[int], objects: str) -> None:
        super().__init__(UNet(ndim, 2, 3, widths), objects)

    def forward(self, channels: Tensor) -> Tensor:
        images = channels.mean(1).clamp(-0.5, 4)
        # The logarithm lets one set of filters serve dim and bright places.
        light = 1 - images if self.objects == "dark" else images
        logarithm = torch.log(light.clamp(min=-0.02) + 0.05) * 0.5 + 0.7
        return self.unet(torch.stack([2 * images - 0.5, logarithm], -1).movedim(-1, 1))

    @torch.inference_mode()
    def read(self, channels: Maps, views: int | None = None) -> Evidence:
        maps = as_chances(self(self._as_tensor(channels[None])))[0]
        if self.objects == "tiled":
            maps[0] = 1
        return Evidence(*maps)


class ReadyEvidence(EvidenceNetwork):
    """The ready network with one description folded in. It reads grey or RGB planes."""

    def __init__(self, widths: Sequence[int], objects: str, *, inverted: bool, views: int = 1) -> None:
        super().__init__(UNet(2, N_INPUTS, 3, widths), objects)
        self.widths, self.inverted, self.views = widths, inverted, views
        self.in_bytes: OnnxNetwork | None = None

    def compute_as_find_does(self, ranges: Maps) -> None:
        """Read in bytes on the CPU from now on. The `ranges` hold only while the weights learn no more."""
        self.in_bytes = OnnxNetwork(arrays_of(self.unet), ranges)

    @torch.no_grad()
    def output_ranges(self, images: Sequence[Maps]) -> Maps:
        """Give the least and the most (R, 2) of each hidden layer's output on some working images (C, *sides)."""
        device, ends = self.unet.head.weight.device, []
        with torch.random.fork_rng(devices=[]):
            untuned = ReadyNetwork(self.widths).eval().to(device)
        untuned.unet.load_state_dict(self.unet.state_dict())
        said = torch.zeros(1, LENGTH + 1, device=device)
        for channels in images:
            plane = channels if channels.ndim == 3 else channels[:, channels.shape[1] // 2]
            plane = np.pad(plane, [(0, 0), *((0, -side % STRIDE) for side in plane.shape[1:])], mode="symmetric")
            ends.append(untuned.output_ranges(self._as_tensor(1 - plane if self.inverted else plane)[None], said))
        lows, highs = torch.cat(ends).cpu().numpy().transpose(2, 0, 1)
        return np.column_stack([np.minimum(lows.min(0), 0), highs.max(0)])

    def train(self, mode: bool = True) -> Self:
        # The norm layers hold the statistics of all kinds of image, which those of one kind must not replace.
        return super().train(False)

    def forward(self, channels: Tensor) -> Tensor:
        colours = 1 - channels if self.inverted else channels
        if colours.ndim == 4:
            return self.unet(network_inputs(colours))
        views = []
        for axis in 2, 3, 4:
            planes = colours.movedim(axis, 1)
            views.append(
                self.unet(network_inputs(planes.flatten(0, 1))).unflatten(0, planes.shape[:2]).movedim(1, axis)
            )
        foreground, boundary, depth = torch.stack(views).unbind(2)
        log_chance = (POWER_OF_VIEWS * torch.nn.functional.logsigmoid(foreground.float()).sum(0)).clamp(max=-1e-5)
        logit = (log_chance - torch.log(1 - log_chance.exp())).to(depth.dtype)
        return torch.stack([logit, boundary.mean(0), depth.amin(0)], 1)

    @torch.inference_mode()
    def read(self, channels: Maps, views: int | None = None) -> Evidence:
        def network(colours: Maps) -> Maps:
            return as_chances(self.unet(network_inputs(self._as_tensor(colours))))

        in_bytes = self.in_bytes if self.unet.head.weight.is_cpu else None
        tiled, views = self.objects == "tiled", views or self.views
        return read_evidence(in_bytes or network, channels, inverted=self.inverted, tiled=tiled, views=views)

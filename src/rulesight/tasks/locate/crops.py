"""Random crops and mirror images of feature maps: new sizes and places without running the backbone again."""

import torch
from torch import Tensor
from torch.nn import functional

from rulesight.metrics.boxes import box_iou
from rulesight.tasks.locate.features import centres

_SMALLEST_CROP, _KEPT_SHARE = 0.6, 0.3


def cropped(maps: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
    """Give new maps, and the objects (B, K, 4) in them. One that is mostly cut off becomes an empty box."""
    count, grid = len(maps), maps.shape[-1]
    sides = (_SMALLEST_CROP + 0.6 * torch.rand(count, 1, 2)).clamp(max=1)
    starts = torch.rand(count, 1, 2) * (1 - sides)
    mirrored = (torch.rand(count, 1, 1) < 0.5) & torch.tensor([True, False])
    starts, sides = starts + sides * mirrored, torch.where(mirrored, -sides, sides)
    corners = (objects.unflatten(-1, (2, 2)) - starts[:, None]) / sides[:, None]
    moved = torch.cat([corners.amin(-2), corners.amax(-2)], -1)
    kept = moved.clamp(0, 1) * (box_iou(moved, moved.clamp(0, 1)) > _KEPT_SHARE)[..., None]
    places = (2 * (starts + sides * centres(grid, maps.device)) - 1).unflatten(1, (grid, grid))
    return functional.grid_sample(maps.float(), places, padding_mode="border", align_corners=False), kept

"""Each patch learns the box of the smallest object round it, and how well it will guess that box."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.metrics.boxes import all_ious, box_iou
from rulesight.tasks.locate.examples import Examples
from rulesight.tasks.locate.features import GRID
from rulesight.tasks.locate.votes import Voter, centres, voted_boxes
from rulesight.training import Validation
from rulesight.training.supervised import Supervised

BATCH = 8
_SMALLEST_CROP, _KEPT_SHARE = 0.6, 0.3


def _cropped(maps: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
    """Zoom into the maps at random, which gives new sizes and places without running the backbone again."""
    sides = (_SMALLEST_CROP + 0.6 * torch.rand(len(maps), 1, 2)).clamp(max=1)
    starts = torch.rand(len(maps), 1, 2) * (1 - sides)
    places = (2 * (starts + sides * centres(maps.device)) - 1).unflatten(1, (GRID, GRID))
    moved = (objects - starts.repeat(1, 1, 2)) / sides.repeat(1, 1, 2)
    kept = moved.clamp(0, 1) * (box_iou(moved, moved.clamp(0, 1)) > _KEPT_SHARE)[..., None]
    return functional.grid_sample(maps, places, padding_mode="border", align_corners=False), kept


def vote_loss(votes: Tensor, objects: Tensor) -> Tensor:
    voted, logits = voted_boxes(votes.float())
    sides, middles = objects[..., 2:] - objects[..., :2], (objects[..., 2:] + objects[..., :2]) / 2
    # An object smaller than a patch still gets the nearest ones.
    offsets = (centres(votes.device)[:, None] - middles[:, None]).abs() / (sides[:, None] / 2).clamp(min=0.6 / GRID)
    areas = sides.prod(-1)[:, None]
    inside = (offsets.amax(-1) < 1) & (areas > 0)
    owners = torch.where(inside, areas * (0.3 + offsets.square().sum(-1)), torch.inf).argmin(-1, keepdim=True)
    weights = torch.zeros_like(inside).scatter(2, owners, True) * inside * (-offsets.square().sum(-1)).exp()
    weights = (weights / weights.sum(1, keepdim=True).clamp(min=1e-6).sqrt()).sum(-1)
    targets = objects.gather(1, owners.expand(-1, -1, 4))
    errors = (voted - targets).abs() / (targets[..., 2:] - targets[..., :2]).clamp(min=1 / GRID).repeat(1, 1, 2)
    misfit = 1 - box_iou(voted, targets) + 0.5 * errors.log1p().mean(-1)
    reached = all_ious(voted.detach().clamp(0, 1), objects).amax(-1) * inside.any(-1)
    return (weights * misfit).sum() / weights.sum().clamp(min=1e-6) + functional.binary_cross_entropy_with_logits(
        logits, reached
    )


class VoteLearner(Supervised[Tensor]):
    decay = 0.1

    def __init__(self, voter: Voter, rate: float, examples: Examples, held_out: Examples) -> None:
        super().__init__(voter, rate)
        self.examples, self.held_out = examples, held_out

    def loss(self, network: nn.Module, batch: Tensor) -> Tensor:
        maps, objects = _cropped(self.examples.maps[batch].float(), self.examples.objects_of(batch))
        return vote_loss(network(maps.to(self.runtime.device)), objects.to(self.runtime.device))

    @torch.no_grad()
    def validate(self) -> Validation:
        device, losses = self.runtime.device, []
        for images in torch.arange(len(self.held_out)).split(32):
            votes = self.network(self.held_out.maps[images].to(device, torch.float32))
            losses.append(len(images) * vote_loss(votes, self.held_out.objects_of(images).to(device)).item())
        return Validation(-sum(losses) / len(self.held_out))

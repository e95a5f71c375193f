"""Each patch learns the box of the smallest object round it, and how well it will guess that box."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rulesight.metrics.boxes import all_ious, box_iou
from rulesight.tasks.locate.crops import cropped
from rulesight.tasks.locate.examples import Examples
from rulesight.tasks.locate.features import GRID, centres
from rulesight.tasks.locate.votes import Voter, voted_boxes
from rulesight.training import Validation
from rulesight.training.supervised import Supervised

BATCH = 8
_EVENNESS = 0.9  # With 1, all objects would weigh the same, and with 0 all patches.


def vote_loss(votes: Tensor, objects: Tensor) -> Tensor:
    voted, logits = voted_boxes(votes.float())
    sides, middles = objects[..., 2:] - objects[..., :2], (objects[..., 2:] + objects[..., :2]) / 2
    # An object smaller than a patch still gets the nearest ones.
    offsets = (centres(GRID, votes.device)[:, None] - middles[:, None]).abs() / (sides[:, None] / 2).clamp(
        min=0.6 / GRID
    )
    areas = sides.prod(-1)[:, None]
    inside = (offsets.amax(-1) < 1) & (areas > 0)
    owners = torch.where(inside, areas * (0.3 + offsets.square().sum(-1)), torch.inf).argmin(-1, keepdim=True)
    weights = torch.zeros_like(inside).scatter(2, owners, True) * inside * (-2.5 * offsets.square().sum(-1)).exp()
    weights = (weights / weights.sum(1, keepdim=True).clamp(min=1e-6) ** _EVENNESS).sum(-1)
    targets = objects.gather(1, owners.expand(-1, -1, 4))
    errors = (voted - targets).abs() / (targets[..., 2:] - targets[..., :2]).clamp(min=1 / GRID).repeat(1, 1, 2)
    misfit = 1 - box_iou(voted, targets) + 0.5 * errors.log1p().mean(-1)
    reached = all_ious(voted.detach().clamp(0, 1), objects).amax(-1) * inside.any(-1)
    weights = weights / weights.mean().clamp(min=1e-6)
    # The few patches of a small object would otherwise never learn to trust themselves.
    doubt = functional.binary_cross_entropy_with_logits(logits, reached, 1 + 0.6 * weights)
    return (weights * misfit).mean() + doubt


class VoteLearner(Supervised[Tensor]):
    decay = 0.1

    def __init__(self, voter: Voter, rate: float, examples: Examples[Tensor], held_out: Examples[Tensor]) -> None:
        super().__init__(voter, rate)
        self.examples, self.held_out = examples, held_out

    def loss(self, network: nn.Module, batch: Tensor) -> Tensor:
        maps, objects = cropped(self.examples.seen[batch], self.examples.objects_of(batch))
        return vote_loss(network(maps.to(self.runtime.device)), objects.to(self.runtime.device))

    @torch.no_grad()
    def validate(self) -> Validation:
        device, losses = self.runtime.device, []
        for images in torch.arange(len(self.held_out)).split(32):
            votes = self.network(self.held_out.seen[images].to(device, torch.float32))
            losses.append(len(images) * vote_loss(votes, self.held_out.objects_of(images).to(device)).item())
        return Validation(-sum(losses) / len(self.held_out))

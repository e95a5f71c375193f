"""Whole synthetic images: a layout, a look and a camera, with the truth and what a user would say of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rulesight.tasks.segment.learn.synthetic import camera
from rulesight.tasks.segment.learn.synthetic.brush import Brush
from rulesight.tasks.segment.learn.synthetic.layouts import Layout, Placement, draw_layout
from rulesight.tasks.segment.learn.synthetic.looks import LOOKS, Look
from rulesight.tasks.segment.settings import Arrangement, Description, Recipe

_MARGIN = {2: 10, 3: 4}  # is cut off, as blurs wrap round at a layout's sides
_CPU = torch.device("cpu")


class Painting(NamedTuple):
    """One image on the working grid."""

    colours: Tensor  # (3, *sides) of float16, from about 0 to 1
    targets: Tensor  # (3, *sides) of uint8: foreground, contacts and depth, from 0 to 255
    labels: Tensor  # of int16
    description: Description
    dark: bool  # the objects or, if they are tiled, their walls

    def channels(self) -> NDArray[np.float32]:
        """Give the colours as a working image holds them, in which objects or walls are bright."""
        colours = self.colours.float().cpu().numpy()
        return 1 - colours if self.dark else colours


def _contrast(b: Brush, light: Tensor) -> Tensor:
    """Give how much brighter the objects are than the ground near them, in spreads, as a user would judge it."""
    grey, ground = light.mean(1, keepdim=True), (1 - b.inside) * torch.exp(-b.outer.clamp(max=99) / 12)
    contrast = (b.mean(grey, b.inside) - b.mean(grey, ground)) / (grey.std(b.axes, keepdim=True) + 1e-6)
    return torch.where(b.inside.amax(b.axes, keepdim=True) > 0, contrast + 0.15 * b.normal(), b.normal())


def _with_opposites(b: Brush, light: Tensor) -> tuple[Tensor, Tensor]:
    """In a few images, mirror some objects' light about their ground's. Give the light, and 1 on those objects."""
    open_ground = (b.outer > 2).float()
    has_ground = open_ground.mean(b.axes, keepdim=True) > 0.3
    opposite = b.chance(0.14) * has_ground * b.some(b.uniform(0.1, 0.9))
    ground = (b.blur(light * open_ground, 8) + 0.01 * b.mean(light, open_ground)) / (b.blur(open_ground, 8) + 0.01)
    mirrored = torch.lerp(light, 2 * ground - light, opposite * (1.5 - b.outer / 2).clamp(0, 1))
    # Light cannot be negative, so the whole image gets brighter instead.
    lift = (light.amin((1, *b.axes), keepdim=True) - mirrored.amin((1, *b.axes), keepdim=True)).clamp(min=0)
    return mirrored + lift, opposite * b.inside


def paint(
    rng: np.random.Generator,
    look: Look,
    layouts: Sequence[Layout],
    objects: Arrangement | None = None,
    device: torch.device = _CPU,
    repeats: int = 1,
) -> list[Painting]:
    """Paint each layout `repeats` times in one look. Given `objects`, an image of the other polarity is inverted."""
    turned = [np.rot90(layout.maps, int(rng.integers(4)), (1, 2))[:, :: rng.choice([-1, 1])] for layout in layouts]
    maps, layouts = torch.cat([torch.from_numpy(np.stack(turned)).to(device)] * repeats), [*layouts] * repeats
    diameters = torch.tensor([layout.diameters for layout in layouts], device=device)
    b = Brush(maps, diameters, int(rng.integers(2**63)))
    light = look.paint(b)
    contrast = _contrast(b, light)
    negative = {"bright": contrast < 0, "dark": contrast > 0}.get(objects or "", b.chance(0.06) > 0)
    light = torch.where(negative, light.amax((1, *b.axes), keepdim=True) * b.uniform(1, 1.3) - light, light)
    contrast = torch.where(negative, -contrast, contrast)
    polarities = contrast.sign() * (contrast.abs() > b.uniform(0.05, 0.7)) * b.chance(0.8)
    by_polarity: dict[float, Arrangement] = {1: "bright", -1: "dark", 0: "any"}
    said = [objects or ("tiled" if "tiled" in look.serves else by_polarity[p]) for p in polarities.flatten().tolist()]

    # Where the user says bright or dark, things that stand out the other way are no objects.
    with_opposites, opposite = _with_opposites(b, light)
    is_clear = contrast.abs() > 0.9
    is_polar = torch.tensor([each in ("bright", "dark") for each in said], device=device).view_as(is_clear)
    light, visible = camera.photograph(b, torch.where(is_clear, with_opposites, light))
    visible = visible * (1 - opposite * is_clear * is_polar)
    inner: Any = (..., *[slice(_MARGIN[len(b.sides)], -_MARGIN[len(b.sides)])] * len(b.sides))
    colours = camera.stretch(b, light).nan_to_num().clamp(-0.5, 4)[inner].half()
    targets = (torch.cat([b.inside, b.contacts, b.depth], 1) * visible * 255 + 0.5)[inner].byte()
    labels = (b.nearest * b.inside * visible)[inner][:, 0].short()
    descriptions = [
        Description(each, layout.shape, layout.diameters) for each, layout in zip(said, layouts, strict=True)
    ]
    grey = light.mean(1, keepdim=True)
    dark_walls = (b.mean(grey, b.contacts * visible) < b.mean(grey, visible)).flatten().tolist()
    dark = [each == "dark" or (each == "tiled" and walls) for each, walls in zip(said, dark_walls, strict=True)]
    return list(map(Painting, colours, targets, labels, descriptions, dark))


def _choose(rng: np.random.Generator, shares: Sequence[float]) -> int:
    return int(rng.choice(len(shares), p=np.divide(shares, sum(shares))))


def choose_placement(rng: np.random.Generator, shares: Mapping[Placement, float]) -> Placement:
    return list(shares)[_choose(rng, list(shares.values()))]


def _placements(look: Look, recipe: Recipe | None) -> Mapping[Placement, float]:
    """Leave out the placements that would not give the recipe's shape."""
    if recipe is None or recipe.objects == "tiled":
        return look.placements
    if recipe.ndim == 3:
        return {"scattered": 1}
    is_exact = bool(recipe.outlines) or recipe.shape in ("box", "rod")
    unfit = {"packed": recipe.shape != "rod" or bool(recipe.outlines), "spreading": is_exact}
    return {name: share for name, share in look.placements.items() if not unfit.get(name)}


def paintings(
    rng: np.random.Generator, recipe: Recipe | None = None, device: torch.device = _CPU, batch: int = 4
) -> Iterator[Painting]:
    """Paint without end, `batch` in each look: the objects of a recipe or, without one, objects of every kind."""
    shares = [
        look.serves.get(recipe.objects, 0) * (recipe.ndim in look.ndims) if recipe else look.share for look in LOOKS
    ]
    # Layouts are drawn on the CPU, and would keep a GPU waiting.
    looks_per_layout = 3 if device.type == "cpu" else 16
    stock: dict[Placement, list[Layout]] = {}

    def next_layout(placements: Mapping[Placement, float]) -> Layout:
        placement = choose_placement(rng, placements)
        drawn = stock.setdefault(placement, [])
        if len(drawn) < 2 or rng.random() < 1 / looks_per_layout:
            drawn[:] = [*drawn[-4 * batch :], draw_layout(rng, placement, recipe)]
            return drawn[-1]
        return drawn[rng.integers(len(drawn))]

    while True:
        look = LOOKS[_choose(rng, shares)]
        layouts = [next_layout(_placements(look, recipe)) for _ in range(batch)]
        yield from paint(rng, look, layouts, recipe.objects if recipe else None, device)

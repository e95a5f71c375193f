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
from rulesight.tasks.segment.learn.synthetic.looks import LOOKS, TWO_STAINS, Look
from rulesight.tasks.segment.settings import Arrangement, Description, Recipe

_MARGIN = {2: 10, 3: 4}  # is cut off, as blurs wrap round at a layout's sides
_CPU = torch.device("cpu")
# Objects count as meeting in the middle of a gap that lies no further from them than this; tiled ones, of a wide gap.
NARROW_GAP, WIDE_GAP = 1.0, 6.0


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


def _with_nuclei(b: Brush, cells: Tensor, nuclei: Tensor, is_told: Tensor, in_colour: Tensor) -> Tensor:
    """Join two scaled stains as `--nuclei` gives them or as a picture shows them, or keep only the cells."""
    green = torch.lerp(b.colour(0, 1, 0), b.uniform(0, 1, 3).round() * b.colour(1, 1, 0.3), b.chance(0.3))
    green = torch.where(green[:, :2].amax(1, keepdim=True) > 0, green, b.colour(1, 0, 0))
    picture = cells * green * b.log_uniform(0.5, 1.2) + nuclei * b.colour(0, 0, 1) * b.log_uniform(0.45, 1.3)
    return torch.lerp(torch.lerp(cells, picture, in_colour), torch.cat([cells[:, :2], nuclei], 1), is_told)


def paint(
    rng: np.random.Generator,
    look: Look,
    layouts: Sequence[Layout],
    objects: Arrangement | None = None,
    device: torch.device = _CPU,
    repeats: int = 1,
    with_nuclei: bool = False,
) -> list[Painting]:
    """Paint each layout `repeats` times in one look. Given `objects`, an image of the other polarity is inverted.

    Of two stains, the network is told `with_nuclei`, and at random if `objects` is left open.
    """
    turned = [np.rot90(layout.maps, int(rng.integers(4)), (1, 2))[:, :: rng.choice([-1, 1])] for layout in layouts]
    maps, layouts = torch.cat([torch.from_numpy(np.stack(turned)).to(device)] * repeats), [*layouts] * repeats
    diameters = torch.tensor([layout.diameters for layout in layouts], device=device)
    b = Brush(maps, diameters, int(rng.integers(2**63)))
    light, has_two_stains = look.paint(b), look is TWO_STAINS
    light, nuclei = light.split(1, 1) if has_two_stains else (light, None)
    # Fluorescent cells are called bright, even where only their membranes are.
    contrast = b.uniform(-0.3, 0.9).clamp(min=0) if has_two_stains else _contrast(b, light)
    inverts = b.chance(0 if has_two_stains else 0.04) > 0
    negative = {"bright": contrast < 0, "dark": contrast > 0}.get(objects or "", inverts)
    light = torch.where(negative, light.amax((1, *b.axes), keepdim=True) * b.uniform(1, 1.3) - light, light)
    contrast = torch.where(negative, -contrast, contrast)
    polarities = contrast.sign() * (contrast.abs() > b.uniform(0.05, 0.7)) * b.chance(0.8)
    by_polarity: dict[float, Arrangement] = {1: "bright", -1: "dark", 0: "any"}
    tiled = (b.inside.mean(b.axes, keepdim=True) > 0.7) * b.chance(look.called_tiled)
    tiled = torch.full_like(tiled, objects == "tiled") if objects else tiled
    said: list[Arrangement] = [
        objects or ("tiled" if fills else by_polarity[polarity])
        for fills, polarity in zip(tiled.flatten().tolist(), polarities.flatten().tolist(), strict=True)
    ]

    # Where the user says bright or dark, things that stand out the other way are no objects.
    with_opposites, opposite = _with_opposites(b, light)
    is_clear = contrast.abs() > 0.9
    is_polar = torch.tensor([each in ("bright", "dark") for each in said], device=device).view_as(is_clear)
    light, visible = camera.photograph(b, torch.where(is_clear, with_opposites, light))
    visible = visible * (1 - opposite * is_clear * is_polar)
    inner: Any = (..., *[slice(_MARGIN[len(b.sides)], -_MARGIN[len(b.sides)])] * len(b.sides))
    colours, is_told = camera.stretch(b, light), b.chance(has_two_stains * (with_nuclei if objects else 0.55))
    if nuclei is not None:
        colours = _with_nuclei(b, colours, camera.stretch(b, nuclei * visible), is_told, b.chance(0.55))
    colours = colours.nan_to_num().clamp(-0.5, 4)[inner].half()
    boundary = b.meetings(NARROW_GAP + tiled * (WIDE_GAP - NARROW_GAP))
    targets = (torch.cat([b.inside, boundary, b.depth], 1) * visible * 255 + 0.5)[inner].byte()
    labels = (b.nearest * b.inside * visible)[inner][:, 0].short()
    descriptions = [
        Description(each, layout.shape, layout.diameters, bool(told))
        for each, layout, told in zip(said, layouts, is_told.flatten().tolist(), strict=True)
    ]
    grey = light.mean(1, keepdim=True)
    dark_walls = ((b.mean(grey, boundary * visible) < b.mean(grey, visible)) & (is_told == 0)).flatten().tolist()
    dark = [each == "dark" or (each == "tiled" and walls) for each, walls in zip(said, dark_walls, strict=True)]
    return list(map(Painting, colours, targets, labels, descriptions, dark))


def _choose(rng: np.random.Generator, shares: Sequence[float]) -> int:
    return int(rng.choice(len(shares), p=np.divide(shares, sum(shares))))


def choose_placement(rng: np.random.Generator, shares: Mapping[Placement, float]) -> Placement:
    return list(shares)[_choose(rng, list(shares.values()))]


def _placements(look: Look, recipe: Recipe | None) -> Mapping[Placement, float]:
    """Leave out the placements that would not give the recipe's shape."""
    if recipe is None:
        return look.placements
    if recipe.objects == "tiled":
        return {"tiled": 1}
    if recipe.ndim == 3:
        return {"scattered": 1}
    is_exact = bool(recipe.outlines) or recipe.shape in ("box", "rod")
    unfit = {"packed": recipe.shape != "rod" or bool(recipe.outlines), "spreading": is_exact}
    unfit |= {"pressed": is_exact, "tiled": True}
    return {name: share for name, share in look.placements.items() if not unfit.get(name)}


def paintings(
    rng: np.random.Generator, recipe: Recipe | None = None, device: torch.device = _CPU, batch: int = 4
) -> Iterator[Painting]:
    """Paint without end, `batch` in each look: the objects of a recipe or, without one, objects of every kind."""
    shares = [
        look.serves.get(recipe.objects, 0) * (recipe.ndim in look.ndims) if recipe else look.share for look in LOOKS
    ]
    with_nuclei = recipe is not None and recipe.nuclei and recipe.ndim == 2
    # Layouts are drawn on the CPU, and would keep a GPU waiting.
    looks_per_layout = 3 if device.type == "cpu" else 16
    stock: dict[tuple[Placement, tuple[float, ...]], list[Layout]] = {}

    def next_layout(look: Look) -> Layout:
        placement = choose_placement(rng, _placements(look, recipe))
        drawn = stock.setdefault((placement, () if recipe else look.shapes), [])
        if len(drawn) < 2 or rng.random() < 1 / looks_per_layout:
            drawn[:] = [*drawn[-4 * batch :], draw_layout(rng, placement, recipe, shapes=look.shapes)]
            return drawn[-1]
        return drawn[rng.integers(len(drawn))]

    while True:
        look = TWO_STAINS if with_nuclei else LOOKS[_choose(rng, shares)]
        layouts = [next_layout(look) for _ in range(batch)]
        yield from paint(rng, look, layouts, recipe.objects if recipe else None, device, with_nuclei=with_nuclei)

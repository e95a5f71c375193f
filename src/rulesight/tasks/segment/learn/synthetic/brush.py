"""Random numbers, textures and blurs for a batch of layouts at once, on any device. Each image gets its own values."""

import itertools
import math
from functools import cached_property

import torch
from torch import Tensor
from torch.fft import irfftn, rfftn
from torch.nn import functional

_COLOURS = 512  # objects with values of their own; more share them


class Brush:
    """Maps are (B, 1, *sides), and random numbers broadcast to them. Lengths are in pixels. Blurs wrap round.

    `fibres`, `grit`, `slopes`, `from_centre`, `along` and `nuclear_reach` work only in 2D.

    Attributes:
        inside: 1 in an object and 0 on the ground.
        inner: The distance to the outline, from inside.
        outer: The same from outside.
        depth: 0 on an outline and 1 in the object's middle.
        contacts: 1 where two objects meet.
        smallest: The least diameter that is stated; `largest` is the greatest.
    """

    def __init__(self, maps: Tensor, diameters: Tensor, seed: int) -> None:
        """Take the stacked maps (B, 5, *sides) and diameters (B, 2) of layouts."""
        nearest, inner, depth, outer, contacts = maps.unsqueeze(2).unbind(1)
        self.count, self.side, self.device = len(maps), maps.shape[-1], maps.device
        self.nearest, self.inner, self.depth, self.outer = nearest.long(), inner / 4, depth / 255, outer / 4
        self.inside, self.contacts = (inner > 0).float(), contacts.float()
        self.sides, self.axes, self._point = maps.shape[2:], tuple(range(2, maps.ndim)), (1,) * (maps.ndim - 2)
        self.smallest, self.largest = diameters.view(-1, 2, *self._point).split(1, 1)
        self.x = torch.linspace(-0.5, 0.5, self.side, device=self.device)
        self.y = self.x[:, None]
        self._generator = torch.Generator(self.device).manual_seed(seed)
        self._fy = torch.fft.fftfreq(self.side, device=self.device)[:, None]
        self._fx = torch.fft.rfftfreq(self.side, device=self.device)
        along_z = self._fy[..., None] ** 2 if len(self.sides) == 3 else 0
        self._frequency = (
            2 * math.pi**2 * (self._fy**2 + self._fx**2 + along_z)
        )  # squared, as a Gaussian's transform has it

    def _rand(self, *shape: int) -> Tensor:
        return torch.rand(self.count, *shape, device=self.device, generator=self._generator)

    def _randn(self, *shape: int) -> Tensor:
        return torch.randn(self.count, *shape, device=self.device, generator=self._generator)

    def uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return low + (high - low) * self._rand(channels, *self._point)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def normal(self, channels: int = 1) -> Tensor:
        return self._randn(channels, *self._point)

    def chance(self, share: float | Tensor) -> Tensor:
        """Give 1 for that share of the images, and 0 for the others."""
        return (self.uniform(0, 1) < share).float()

    def sign(self) -> Tensor:
        return 2 * self.chance(0.5) - 1

    def colour(self, red: float, green: float, blue: float) -> Tensor:
        return torch.tensor([red, green, blue], dtype=torch.float32, device=self.device).view(1, 3, *self._point)

    def _spread(self, values: Tensor, owners: Tensor) -> Tensor:
        return values.gather(1, owners.flatten(1) % values.shape[1]).view_as(owners)

    def each(self, channels: int = 1) -> Tensor:
        """Give each object, and the ground nearest to it, a normal number of its own."""
        return torch.cat([self._spread(self._randn(_COLOURS), self.nearest) for _ in range(channels)], 1)

    def each_uniform(self) -> Tensor:
        return self._spread(self._rand(_COLOURS), self.nearest)

    def some(self, share: float | Tensor) -> Tensor:
        """Give 1 for that share of the objects, and 0 for the others."""
        return (self.each_uniform() < share).float()

    def _gaussian(self, sigma: float | Tensor) -> Tensor:
        # Without the limit, the far tail is subnormal, which a CPU computes a hundred times as slowly.
        return torch.exp((-self._frequency * sigma**2).clamp(min=-30))

    def blur(self, image: Tensor, sigma: float | Tensor) -> Tensor:
        return irfftn(rfftn(image, dim=self.axes) * self._gaussian(sigma), self.sides)

    def white_noise(self, channels: int = 1) -> Tensor:
        return self._randn(channels, *self.sides)

    def _noise(self, gains: Tensor) -> Tensor:
        # Each pixel sums many frequencies, and so is normal although these draws are not.
        spectrum = torch.view_as_complex(self._rand(1, *self._frequency.shape, 2) - 0.5)
        gains = gains * (self._frequency > 0)
        spread = (gains.square().sum(self.axes, keepdim=True) / 3).sqrt() / self.sides.numel()
        return irfftn(spectrum * (gains / (spread + 1e-20)), self.sides)

    def texture(self, finest: float, coarsest: float) -> Tensor:
        """Give noise with a spread of about 1, whose blobs have a radius in that range."""
        return self._noise(self._gaussian(self.log_uniform(finest, coarsest)))

    def fractal(self) -> Tensor:
        """Give noise with detail of all sizes."""
        falling = (self._frequency + self.log_uniform(0.002, 0.2)) ** -self.uniform(0.4, 1)
        return self._noise(falling * self._gaussian(0.55))

    def fibres(self) -> Tensor:
        """Give noise in long, wavy streaks."""
        angle = self.uniform(0, math.pi)
        along = 2 * math.pi**2 * (self._fy * angle.cos() + self._fx * angle.sin()) ** 2
        lengthwise = torch.exp((-along * self.log_uniform(3, 20) ** 2).clamp(min=-30))
        streaks, reach = self._noise(self._gaussian(self.log_uniform(0.6, 3)) * lengthwise), self.uniform(0.01, 0.08)
        grid = torch.cat([2 * axis + reach * self.texture(12, 25) for axis in (self.x, self.y)], 1)
        return functional.grid_sample(streaks, grid.movedim(1, -1), padding_mode="reflection", align_corners=True)

    def blobs(self, finest: float, coarsest: float, lowest: float, highest: float) -> Tensor:
        """Give patches from 0 to 1, where a texture passes a level between `lowest` and `highest`."""
        return ((self.texture(finest, coarsest) - self.uniform(lowest, highest)) * self.log_uniform(1, 6)).clamp(0, 1)

    def dots(self, fewest: float, most: float, smallest: float, largest: float) -> Tensor:
        """Give round spots of height about 1, with a number per pixel and a radius in these ranges."""
        draws = self._rand(1, *self.sides) / self.log_uniform(fewest, most)
        radius = self.log_uniform(smallest, largest)
        spots = self.blur((draws < 1) * (0.4 + draws), radius) * 2 * math.pi * radius**2
        return (spots * (math.sqrt(2 * math.pi) * radius) ** (len(self.sides) - 2)).clamp(0, 1.3)

    def discs(self, fewest: float, most: float, radius: Tensor) -> Tensor:
        """Give round patches from 0 to 1 with sharp edges, with a number per pixel in that range."""
        draws = self._rand(1, *self.sides) / self.log_uniform(fewest, most)
        sigma = radius / 1.2
        bells = self.blur((draws < 1) * (0.6 + draws), sigma) * (math.sqrt(2 * math.pi) * sigma) ** len(self.sides)
        return ((bells - 0.5) * radius + 0.5).clamp(0, 1) * (bells > 0.1)

    def threads(self, finest: float, coarsest: float, width: Tensor) -> Tensor:
        """Give a few winding lines from 0 to 1, whose bends have a radius in that range."""
        radius = self.log_uniform(finest, coarsest)
        lines = self.bell(self._noise(self._gaussian(radius)) * radius * 1.4, width)
        return lines * (2 * (self._noise(self._gaussian(radius)) - self.uniform(0, 1.2))).clamp(0, 1)

    def overlaps(self) -> Tensor:
        """Give bands from 0 to 1 where some objects lie over the neighbours that they meet."""
        band = self.blur(self.contacts, width := self.uniform(1.2, 3)) * width * 1.25
        return (3 * band - 1).clamp(0, 1) * self.inside * self.some(0.5)

    def grit(self, pitch: Tensor) -> tuple[Tensor, Tensor]:
        """Strew grains about `pitch` apart. Give their height from 0 to 1, and a normal number for each."""
        y, x = ((axis + 0.5) * self.side / pitch + 0.15 * self.texture(1.5, 3) + 3 for axis in (self.y, self.x))
        offsets_y, offsets_x, radii = (self._rand(4096) for _ in range(3))
        best, owner = torch.zeros_like(y), torch.zeros_like(self.nearest)
        for row, column in itertools.product((y.floor(), y.floor() + 1), (x.floor(), x.floor() + 1)):
            grain = (row * 67 + column).long()
            down, right = (0.6 * self._spread(offsets, grain) - 0.3 for offsets in (offsets_y, offsets_x))
            height = 1 - ((y - row - down) ** 2 + (x - column - right) ** 2) / (0.5 * self._spread(radii, grain) + 0.02)
            best, owner = torch.maximum(best, height), torch.where(height > best, grain, owner)
        return best.sqrt(), self._spread(self._randn(4096), owner) * (best > 0)

    def ramp(self) -> Tensor:
        """Give a plane that rises by 1 across the image, in any direction."""
        angle = self.uniform(0, 2 * math.pi)
        return self.y * angle.cos() + self.x * angle.sin()

    def slopes(self, image: Tensor) -> list[Tensor]:
        return [(image.roll(-1, axis) - image.roll(1, axis)) / 2 for axis in (2, 3)]

    def bell(self, distance: Tensor, width: float | Tensor) -> Tensor:
        """Give 1 at no distance, falling to about a third at `width`."""
        return torch.exp(-((distance / width) ** 2).clamp(max=30))

    def seams(self) -> Tensor:
        """Give soft lines from 0 to 1 where objects meet."""
        return (1.5 * self.blur(self.contacts, self.uniform(0.6, 1.4))).clamp(0, 1)

    def dome(self) -> Tensor:
        """Give the height of balls, from 0 to 1."""
        return (self.depth * (2 - self.depth)).sqrt()

    def core(self, lowest: float, highest: float) -> Tensor:
        """Give from 0 to 1 the part of each object beyond a depth in that range, such as a cell's nucleus."""
        return (6 * (self.depth + 0.08 * self.texture(3, 7) - self.uniform(lowest, highest))).clamp(0, 1) * self.inside

    def _object_mean(self, image: Tensor, weights: Tensor) -> Tensor:
        """Give each object, and the ground nearest to it, its weighted mean of an image."""
        owners, zeros = (
            self.nearest.flatten(1),
            torch.zeros(self.count, int(self.nearest.max()) + 1, device=self.device),
        )
        sums, totals = (zeros.scatter_add(1, owners, each.flatten(1)) for each in (image * weights, weights))
        return self._spread(sums / (totals + 1e-6), self.nearest)

    @cached_property
    def _radius(self) -> Tensor:
        """That of the largest disc within each object, roughly."""
        return 1.6 * self._object_mean(self.inner, self.depth**2) + 1

    def bulk(self) -> Tensor:
        """Give the logarithm of how much wider each object is than is usual in its image."""
        return self._radius.log() - self.mean(self._radius.log(), self.inside)

    @cached_property
    def _offsets(self) -> list[Tensor]:
        return [self.side * (axis - self._object_mean(axis, self.depth**4)) for axis in (self.y, self.x)]

    def from_centre(self) -> list[Tensor]:
        """Give how far down and right of its object's deepest part each pixel lies: about 1 on a round outline."""
        return [offset / self._radius for offset in self._offsets]

    def along(self) -> Tensor:
        """Give the distance from each object's centre, in a direction of its own."""
        angle = 2 * math.pi * self.each_uniform()
        return self._offsets[0] * angle.cos() + self._offsets[1] * angle.sin()

    def nuclear_reach(self, size: Tensor) -> Tensor:
        """Give 0 in the middle of each cell's nucleus, and 1 on its outline. `size` is its share of the cell's width.

        Nuclei lie off centre, are drawn out along their cells, and vary less in size than those do.
        """
        down, right = self._offsets
        spans = [
            self._object_mean(each, self.inside) for each in (down**2 + right**2, down**2 - right**2, down * right)
        ]
        oblong, slant = (self.uniform(0.3, 0.8) * each / (spans[0] + 1) for each in (spans[1], 2 * spans[2]))
        radius = size * self._radius**0.7 * self.mean(self._radius, self.inside) ** 0.3 * (0.1 * self.each()).exp()
        off_centre = self.uniform(0.1, 0.55) * (self._radius - radius).clamp(min=0)
        down, right = (offset + off_centre * self.each().clamp(-1.5, 1.5) for offset in (down, right))
        square = (1 - oblong) * down**2 + (1 + oblong) * right**2 - 2 * slant * down * right
        return square.clamp(min=0).sqrt() / (radius + 0.1) * (1 + 0.05 * self.texture(2, 4))

    def meetings(self, gap: float | Tensor) -> Tensor:
        """Give 1 where two objects meet, or would if each grew by `gap`."""
        borders = torch.zeros_like(self.nearest, dtype=torch.bool)
        for axis in self.axes:
            differs = self.nearest != self.nearest.roll(1, axis)
            borders |= differs | differs.roll(-1, axis)
        return (borders & (self.outer <= gap)).float()

    def mottling(self, strength: Tensor) -> Tensor:
        """Give a factor of about 1: fine and coarse texture, and dark or bright spots."""
        pattern = self.uniform(0, 0.22) * self.texture(0.6, 1.6) + self.uniform(0, 0.28) * self.texture(1.3, 4.5)
        for sign in 1, -1:
            pattern += sign * self.chance(0.45) * self.uniform(0.2, 0.8) * self.blobs(0.9, 2.6, 0.6, 1.8)
        return (pattern * strength * (0.35 * self.each()).exp()).exp()

    def mean(self, image: Tensor, weights: Tensor) -> Tensor:
        return (image * weights).sum(self.axes, keepdim=True) / (weights.sum(self.axes, keepdim=True) + 1e-3)

"""Pictures of what the policy sees and does on one held-out image, for the validations of a stage."""

from functools import cached_property

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.backends.backend_agg import FigureCanvasAgg
from numpy.typing import NDArray

from rulesight.io.report.overlay import draw_outlines, to_display
from rulesight.io.report.plots import ACCENT, MUTED, new_chart
from rulesight.metrics.instances import THRESHOLDS, Matches, match_objects
from rulesight.metrics.overlap import Overlap
from rulesight.tasks.segment.graph import Indices, Regions, WorkingImage, find_faces
from rulesight.tasks.segment.images.tiles import excerpt
from rulesight.tasks.segment.learn.networks.embedder import edges_between
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.rules.reward import partition

Picture = NDArray[np.uint8]

_EXCERPT = {2: (224, 224), 3: (32, 72, 72)}
_SHOWN_SIDE = 448
_SCORE_COLOURS = {"precision": MUTED, "recall": "#d9822b", "f1": ACCENT}


def _to_bytes(values: NDArray) -> Picture:
    return np.rint(255 * np.clip(values, 0, 1)).astype(np.uint8)


def principal_colours(vectors: NDArray[np.floating]) -> Picture:
    """Show the three principal components of vectors (Y, X, D) as red, green and blue."""
    centred = vectors.reshape(-1, vectors.shape[-1]).astype(np.float64)
    centred -= centred.mean(0)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, :-4:-1]
    # An axis has no sign of its own, and the colours should not flip from one validation to the next.
    axes *= np.sign(axes[np.abs(axes).argmax(0), np.arange(axes.shape[1])])
    components = np.pad(centred @ axes, [(0, 0), (0, 3 - axes.shape[1])])
    low, high = np.percentile(components, (1, 99), axis=0)
    # A component that holds only noise is not stretched to full contrast.
    span = np.maximum(high - low, max(0.2 * (high - low).max(), 1e-6))
    return _to_bytes((components - low) / span).reshape(*vectors.shape[:2], 3)


class _ScoreChart:
    """Precision, recall and F1 against the IoU threshold. The axes are drawn once, as text is slow to draw."""

    def __init__(self) -> None:
        figure, (self.panel,) = new_chart(4.48, 3.2)
        figure.set_layout_engine("none")
        self.panel.set(xlim=(0.05, 1), ylim=(-0.03, 1.03), xlabel="IoU threshold", position=(0.1, 0.15, 0.86, 0.72))
        self.lines = {
            name: self.panel.plot([], [], color=colour, marker="o", markersize=3, label=name.capitalize())[0]
            for name, colour in _SCORE_COLOURS.items()
        }
        self.panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
        self.canvas = FigureCanvasAgg(figure)
        self.canvas.draw()
        self.empty = self.canvas.copy_from_bbox(figure.bbox)

    def draw(self, matches: dict[float, Matches]) -> Picture:
        self.canvas.restore_region(self.empty)
        for name, line in self.lines.items():
            line.set_data(THRESHOLDS, [getattr(matches[threshold], name) for threshold in THRESHOLDS])
            self.panel.draw_artist(line)
        return np.array(self.canvas.buffer_rgba())[..., :3]


class Illustrator:
    """Draws what the current weights make of a bounded excerpt of an image, or of its middle slice in a stack.

    The evidence and the graph are computed at the first call and kept, so make a new one for each stage.
    """

    def __init__(self, model: Model, image: WorkingImage) -> None:
        self.model, self.image = model, excerpt(image, _EXCERPT[image.pixels.ndim])
        self.middle = (len(self.image.pixels) // 2,) if image.pixels.ndim == 3 else ()
        self.zoom = max(_SHOWN_SIDE // max(self.image.pixels.shape[-2:]), 2)

    def __call__(self) -> tuple[dict[str, float], dict[str, Picture]]:
        """Give the scores of the excerpt, which are none without labels, and the pictures."""
        regions, model = self._regions, self.model
        actions = model.actions(regions)
        objects = partition(regions.graph, actions)
        predicted = model.decide(regions)[regions.superpixels]
        pictures = self._unchanging | {
            "actions": self._on_edges(actions, "coolwarm"),
            "rewards": self._on_edges(model.reward.edge_rewards(regions.graph, objects), "viridis"),
            "prediction": self._outlined(predicted),
        }
        if model.config.embeddings.use == "critic":
            pictures |= self._embeddings()
        scalars = {}
        if self.image.labels is not None:
            matches = match_objects(Overlap.between(predicted, self.image.labels))
            pictures["scores"] = self._chart.draw(matches)
            scalars = {f"{name}/{iou:g}": getattr(matches[iou], name) for name in _SCORE_COLOURS for iou in THRESHOLDS}
        return scalars, pictures

    @cached_property
    def _regions(self) -> Regions:
        return self.model.regions(self.image)

    @cached_property
    def _chart(self) -> _ScoreChart:
        return _ScoreChart()

    @cached_property
    def _plane(self) -> Picture:
        return to_display(self.image.pixels[self.middle])

    @cached_property
    def _unchanging(self) -> dict[str, Picture]:
        evidence = self._regions.evidence
        boundary, foreground, depth = (
            maps[self.middle] for maps in (evidence.boundary, evidence.foreground, evidence.depth)
        )
        pictures = {
            "image": self._enlarged(self._plane),
            "evidence": self._enlarged(_to_bytes(np.dstack([boundary, depth, 0.6 * foreground * (1 - boundary)]))),
            "superpixels": self._outlined(self._regions.superpixels),
        } | self._embeddings()
        if self.image.labels is not None:
            pictures["truth"] = self._outlined(self.image.labels)
        return pictures

    @cached_property
    def _edge_pixels(self) -> tuple[Indices, Indices]:
        """The flat indices of the shown pixels on either side of a contact, and their edges."""
        superpixels = self._enlarged(self._regions.superpixels[self.middle])
        before, after = find_faces(superpixels)
        edges = edges_between(self._regions.graph, superpixels.ravel()[before], superpixels.ravel()[after])
        return np.concatenate([before, after]), np.tile(edges, 2)

    def _enlarged(self, plane: NDArray) -> NDArray:
        return plane.repeat(self.zoom, axis=0).repeat(self.zoom, axis=1)

    def _outlined(self, labels: NDArray[np.integer]) -> Picture:
        return draw_outlines(self._plane, labels[self.middle], zoom=self.zoom)

    def _on_edges(self, values: NDArray, colours: str) -> Picture:
        picture, (pixels, edges) = self._enlarged(self._plane // 3), self._edge_pixels
        picture.reshape(-1, 3)[pixels] = colormaps[colours](np.asarray(values, float), bytes=True)[edges, :3]
        return picture

    @torch.no_grad()
    def _embeddings(self) -> dict[str, Picture]:
        if self.model.embedder is None:
            return {}
        vectors = self.model.embedder.embed(self._regions)[self.middle].cpu().numpy()
        return {"embeddings": self._enlarged(principal_colours(vectors))}

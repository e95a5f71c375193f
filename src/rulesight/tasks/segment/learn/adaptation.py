"""The stage that adapts the small network to the user's images, from the objects in them that can be trusted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.arrays.labels import renumbered
from rulesight.tasks.segment.arrays.native import distance_to_zero
from rulesight.tasks.segment.graph import Evidence, Regions, WorkingImage, build_graph
from rulesight.tasks.segment.images.dataset import Dataset, first_pixels
from rulesight.tasks.segment.learn.budgets import image_count, stack_share
from rulesight.tasks.segment.learn.calibration import calibrate
from rulesight.tasks.segment.learn.evidence import EvidenceLearner, varied_batch
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.learn.synthetic.collage import Cutout, PseudoLabelled, collages, cut_out
from rulesight.tasks.segment.learn.synthetic.images import synthetic_images
from rulesight.tasks.segment.rules.base import Scores, combine
from rulesight.tasks.segment.rules.context import Support
from rulesight.tasks.segment.rules.rod import rod_sides
from rulesight.tasks.segment.settings import Recipe, working_pixel
from rulesight.training import Engine, Stage, Validation

_PIXELS = 3_000_000  # of tiles to learn from
_TRUSTED_FIT = 0.35
_FEWEST_TRUSTED = 10
_KEPT_SIZE = 0.92  # the share of the foreground that must remain
_REAL_SHARE = 0.25


class Adaptation(EvidenceLearner):
    """Learns as on synthetic images. Its score is how well the objects then found in held-out tiles fit the rules."""

    def __init__(self, model: Model, rate: float, tiles: Sequence[WorkingImage]) -> None:
        super().__init__(model.evidence, rate, [])
        self.model, self.tiles = model, tiles
        self.size_before = self._find()[1].sum()

    def _find(self) -> tuple[Scores, Scores]:
        """Give the fit and the size of each object in the tiles."""
        reward = self.model.reward
        # Self-training makes the evidence sure of itself, right or wrong, so the evidence has no vote.
        rules = [rule for rule in reward.rules if not isinstance(rule, Support) and not rule.selects]
        found = [reward.objects(each.graph, self.model.decide(each)) for each in map(self.model.regions, self.tiles)]
        return np.concatenate([combine(rules, each) for each in found]), np.concatenate([each.size for each in found])

    def validate(self) -> Validation:
        fits, sizes = self._find()
        # Finding only the neatest objects would raise the mean fit too.
        kept = min(sizes.sum() / max(_KEPT_SIZE * self.size_before, 1e-9), 1)
        return Validation(float(fits.sum() / max(len(fits), 1) * kept), {"objects": len(fits)})


def _steady_regions(model: Model, tile: WorkingImage) -> Regions:
    """Average the evidence over the tile and its mirror image, which makes the teacher better than its pupil."""
    plain, mirrored = map(
        model.evidence.read, (tile.channels, np.flip(tile.channels, tuple(range(-tile.pixels.ndim, 0))))
    )
    maps = {name: (values + np.flip(getattr(mirrored, name))) / 2 for name, values in vars(plain).items()}
    return Regions.of(tile, Evidence(**maps))


def _pseudo_label(
    model: Model, tiles: Sequence[WorkingImage]
) -> Iterator[tuple[PseudoLabelled, list[Cutout], NDArray]]:
    """Label each tile. Give with it its whole trusted objects as cutouts, and their diameters and aspects (K, 2)."""
    # An object that a rule leaves out is no background, and must not be taught as such.
    reward = replace(model.reward, rules=[rule for rule in model.reward.rules if not rule.selects])
    for tile in tiles:
        regions = _steady_regions(model, tile)
        if tile.labels is not None:
            labels = renumbered(tile.labels)
            graph = build_graph(labels, tile.pixels, regions.evidence, tile.grid)
            objects = reward.objects(graph, np.arange(graph.n_nodes))
        else:
            node_objects = model.decide(regions, reward)
            objects, labels = (
                reward.objects(regions.graph, node_objects),
                node_objects.astype(np.int32)[regions.superpixels],
            )
        trusted = (combine(reward.rules, objects) > _TRUSTED_FIT) | (tile.labels is not None)
        labelled = PseudoLabelled(tile.channels, labels, distance_to_zero(np.append(True, trusted)[labels]) > 2)
        whole = np.flatnonzero(trusted & (objects.cut_off == 0))
        aspect = np.divide(*rod_sides(objects)[::-1]) if model.config.shape == "rod" else objects.aspect
        yield (
            labelled,
            list(cut_out(labelled, (whole + 1).tolist())),
            np.column_stack([objects.diameter, aspect])[whole],
        )


def adapt(model: Model, dataset: Dataset, engine: Engine) -> None:
    """Run rounds until one is refused. Where every image has labels, there is nothing left to adapt to."""
    if all(tile.labels is not None for tile in dataset.tiles):
        return
    calibrate(model, dataset, engine)
    for number in range(1, model.config.adaptation.rounds + 1):
        if not _round(model, dataset, engine, f"adaptation-{number}"):
            return
        calibrate(model, dataset, engine)


def _round(model: Model, dataset: Dataset, engine: Engine, name: str) -> bool:
    config, settings = model.config, model.config.adaptation
    steps, rate = settings.steps, settings.rate
    stage = Stage(name, steps, validate_every=steps, keep_start=True)
    if (result := engine.finished(stage)) is None:
        rng = np.random.default_rng(engine.seed_for(name))
        with engine.status("Making training images from yours"):
            pseudo_labelled, cutouts, sizes = zip(
                *_pseudo_label(model, first_pixels(dataset.tiles, _PIXELS)), strict=True
            )
            trusted = np.concatenate(sizes)
            if len(trusted) < _FEWEST_TRUSTED:
                engine.note(f"{name}: left out, as fewer than {_FEWEST_TRUSTED} whole objects fit the rules")
                return False
            diameters, aspects = np.percentile(trusted / (working_pixel(config), 1), [10, 90], axis=0).T.tolist()
            recipe = replace(Recipe.of(config), diameters=tuple(diameters), aspects=tuple(aspects))
            count = image_count(config, 3 * settings.steps // 2, steps)
            # Without images of the whole range, the network forgets objects that only later images will show.
            recipes = recipe, Recipe.of(config)
            drawn = [image for each in recipes for image in islice(synthetic_images(rng, each), count // 2)]
            # Pasting adds to the ground, which suits only objects that stand out from it one way.
            pasted = [cutout for group in cutouts for cutout in group if config.objects != "any"]
            real = list(islice(collages(rng, pseudo_labelled, pasted, config.objects == "dark"), 3 * count))
        batch = stack_share(config, config.network.batch)
        n_real = round(_REAL_SHARE * batch)
        learner = Adaptation(model, rate, first_pixels(dataset.held_out, _PIXELS // 2))
        result = engine.fit(stage, learner, lambda rng: varied_batch([(drawn, batch - n_real), (real, n_real)], rng))
        verdict = "kept, as the objects found fit the rules better" if result.step else "refused, as it brought no gain"
        engine.note(f"{name}: {verdict}")
    model.evidence.load_state_dict(result.weights)
    return result.step > 0

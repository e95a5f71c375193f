"""The stage that adapts the evidence to the user's images, from the objects in them that can be trusted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from rulesight.tasks.segment.calibration import best_shift
from rulesight.tasks.segment.dataset import Dataset
from rulesight.tasks.segment.evidence import Evidence
from rulesight.tasks.segment.evidence_networks import EvidenceNetwork
from rulesight.tasks.segment.graph import build_graph
from rulesight.tasks.segment.learners.adaptation import Adaptation
from rulesight.tasks.segment.learners.evidence import varied_batch
from rulesight.tasks.segment.model import Model
from rulesight.tasks.segment.native import distance_to_zero
from rulesight.tasks.segment.regions import Regions
from rulesight.tasks.segment.rules.base import combine
from rulesight.tasks.segment.rules.rod import rod_sides
from rulesight.tasks.segment.scenes.collage import Cutout, Guess, collages, cut_out
from rulesight.tasks.segment.scenes.drawing import draw_scenes
from rulesight.tasks.segment.scenes.recipe import Recipe
from rulesight.tasks.segment.stages.evidence import fine_tuning, scene_count, stack_share
from rulesight.tasks.segment.working import WorkingImage, renumbered, working_pixel
from rulesight.training import Engine, Stage

_PIXELS = 3_000_000  # of tiles to learn from
_TRUSTED_FIT = 0.35
_FEWEST_TRUSTED = 10
_REAL_SHARE = 0.25


def _first_pixels(tiles: Sequence[WorkingImage], count: int) -> list[WorkingImage]:
    """Give the first tiles, until they hold `count` pixels."""
    return list(tiles[: int(np.searchsorted(np.cumsum([tile.pixels.size for tile in tiles]), count)) + 1])


def _steady_regions(model: Model, tile: WorkingImage) -> Regions:
    """Average the evidence over the tile and its mirror image, which makes the teacher better than its pupil."""
    plain, mirrored = map(
        model.evidence.read, (tile.channels, np.flip(tile.channels, tuple(range(-tile.pixels.ndim, 0))))
    )
    maps = {name: (values + np.flip(getattr(mirrored, name))) / 2 for name, values in vars(plain).items()}
    return Regions.of(tile, Evidence(**maps))


def _guesses(model: Model, tiles: Sequence[WorkingImage]) -> Iterator[tuple[Guess, list[Cutout], NDArray]]:
    """Label each tile. Give with it its whole trusted objects as cutouts, and their diameters and aspects (K, 2)."""
    # An object that a rule leaves out is no background, and must not be taught as such.
    judge = replace(model.judge, rules=[rule for rule in model.judge.rules if not rule.selects])
    for tile in tiles:
        regions = _steady_regions(model, tile)
        if tile.labels is not None:
            labels = renumbered(tile.labels)
            graph = build_graph(labels, tile.pixels, regions.evidence, tile.frame)
            objects = judge.objects(graph, np.arange(graph.n_nodes))
        else:
            node_objects = model.decide(regions, judge)
            objects, labels = (
                judge.objects(regions.graph, node_objects),
                node_objects.astype(np.int32)[regions.superpixels],
            )
        trusted = (combine(judge.rules, objects) > _TRUSTED_FIT) | (tile.labels is not None)
        guess = Guess(tile.channels, labels, distance_to_zero(np.append(True, trusted)[labels]) > 2)
        whole = np.flatnonzero(trusted & (objects.cut_off == 0))
        aspect = np.divide(*rod_sides(objects)[::-1]) if model.config.shape == "rod" else objects.aspect
        yield guess, list(cut_out(guess, (whole + 1).tolist())), np.column_stack([objects.diameter, aspect])[whole]


def adapt(model: Model, dataset: Dataset, engine: Engine) -> None:
    """Run rounds until one is refused. Where every image has labels, there is nothing left to adapt to."""
    if all(tile.labels is not None for tile in dataset.tiles):
        return
    _calibrate(model, dataset, engine)
    for number in range(1, model.config.adaptation.rounds + 1):
        if not _round(model, dataset, engine, f"adaptation-{number}"):
            return
        _calibrate(model, dataset, engine)


def _calibrate(model: Model, dataset: Dataset, engine: Engine) -> None:
    """Labels say better where outlines belong, and only bright or dark objects drop to a ground."""
    config, network = model.config, model.evidence
    if config.labels is not None or config.objects in ("tiled", "any") or not isinstance(network, EvidenceNetwork):
        return
    if config.evidence == "ready" and config.ndim == 2:  # Its outlines on images are wide enough already.
        return
    tiles = _first_pixels(dataset.tiles, _PIXELS // 2)
    if shift := best_shift([tile.pixels for tile in tiles], [network.read(tile.channels).foreground for tile in tiles]):
        network.shift_foreground(shift)
        engine.note("Outlines moved outwards, to follow the edges in the images")


def _round(model: Model, dataset: Dataset, engine: Engine, name: str) -> bool:
    config, settings = model.config, model.config.adaptation
    steps, rate = fine_tuning(config, settings.steps, settings.rate, 6)
    stage = Stage(name, steps, validate_every=steps, keep_start=True)
    if (result := engine.finished(stage)) is None:
        rng = np.random.default_rng(engine.seed_for(name))
        with engine.status("Making scenes from the images"):
            guesses, cutouts, sizes = zip(*_guesses(model, _first_pixels(dataset.tiles, _PIXELS)), strict=True)
            trusted = np.concatenate(sizes)
            if len(trusted) < _FEWEST_TRUSTED:
                engine.note(f"{name}: left out, as fewer than {_FEWEST_TRUSTED} whole objects fit the rules")
                return False
            diameters, aspects = np.percentile(trusted / (working_pixel(config), 1), [10, 90], axis=0).T.tolist()
            recipe = replace(Recipe.of(config), diameters=tuple(diameters), aspects=tuple(aspects))
            count = scene_count(config, 3 * settings.steps // 2, steps)
            # Without scenes of the whole range, the network forgets objects that only later images will show.
            recipes = recipe, Recipe.of(config)
            drawn = [scene for each in recipes for scene in islice(draw_scenes(rng, each), count // 2)]
            # Pasting adds to the ground, which suits only objects that stand out from it one way.
            pasted = [cutout for group in cutouts for cutout in group if config.objects != "any"]
            real = list(islice(collages(rng, guesses, pasted, config.objects == "dark"), 3 * count))
        batch = stack_share(config, config.network.batch)
        n_real = round(_REAL_SHARE * batch)
        learner = Adaptation(model, rate, _first_pixels(dataset.held_out, _PIXELS // 2))
        result = engine.fit(stage, learner, lambda rng: varied_batch([(drawn, batch - n_real), (real, n_real)], rng))
        verdict = "kept, as the objects found fit the rules better" if result.step else "refused, as it brought no gain"
        engine.note(f"{name}: {verdict}")
    model.evidence.load_state_dict(result.weights)
    return result.step > 0

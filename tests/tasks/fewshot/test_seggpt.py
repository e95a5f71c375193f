import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

import rulesight
from rulesight.runs import RunFolder
from rulesight.tasks.fewshot.config import Schedule
from rulesight.tasks.fewshot.seggpt.painter import (
    fixed_palette,
    half_mask,
    paint,
    painting_loss,
    random_mask,
    seam_mask,
    snap,
)
from rulesight.tasks.fewshot.seggpt.samples import View, random_pairs
from rulesight.tasks.fewshot.seggpt.train import epoch_stage

LOOKS = np.array([(200, 60, 40), (40, 70, 200), (60, 190, 60)])
SIDE = 18


def write_set(folder, count, n_classes, seed):
    """Blobs in a colour for each class."""
    rng = np.random.default_rng(seed)
    for part in "images", "labels":
        (folder / part).mkdir(parents=True)
    for number in range(count):
        field = gaussian_filter(rng.normal(size=(SIDE, SIDE)), 2, mode="wrap")
        mask = (field > np.median(field)).astype(np.uint8)
        if n_classes == 3:
            top, left = rng.integers(SIDE - 8, size=2)
            mask[top : top + 9, left : left + 9] = 2
        image = LOOKS[mask] + rng.normal(0, 4, (SIDE, SIDE, 3))
        Image.fromarray(image.astype(np.uint8)).save(folder / "images" / f"{number}.png")
        Image.fromarray(mask).save(folder / "labels" / f"{number}.png")
    (folder / "classes.txt").write_text("\n".join(["brick", "lake", "wood"][:n_classes]))
    return {"data": folder, "classes": folder / "classes.txt"}


@pytest.fixture(scope="module")
def base(tmp_path_factory, tiny):
    root = tmp_path_factory.mktemp("seggpt")
    write_set(root / "test", 4, 2, seed=1)
    schedule = {"epochs": 4, "batch": 16, "validations": 1, "rate": 5e-3, "cycle": 400, "warm_up": 30}
    settings = {"base": schedule, "chooser": tiny("dinov2"), "validation_samples": 32}
    config = rulesight.FewshotConfig(
        **write_set(root / "train", 45, 2, seed=0),
        out=root / "run",
        model="seggpt",
        backbone=tiny("seggpt"),
        seggpt=settings,
    )
    return rulesight.train(config).path


@pytest.fixture
def model(base):
    return rulesight.load(base, "cpu").model


def test_fine_tuning_learns_the_toy_from_chance(base, cli):
    curve = RunFolder(base).read_curves()["base"]["val/score"]
    assert curve[0][1] < 45
    assert cli("fewshot", "evaluate", base, base.parent / "test", "--json")["miou"] > 80


def test_the_answer_follows_the_prompts_colours(model, base):
    image = np.asarray(Image.open(base.parent / "test/images/0.png"))
    predictor = rulesight.load(base, "cpu")
    plain = predictor.predict(image).labels
    predictor.model.targets = 1 - model.targets
    assert (predictor.predict(image).labels != plain).mean() > 0.8


def test_a_new_class_trains_only_its_prompt(base, cli, tmp_path):
    write_set(tmp_path / "test", 4, 3, seed=3)
    schedule = {"epochs": 7, "batch": 8, "rate": 0.1, "cycle": 200, "warm_up": 5}
    settings = {"novel": schedule, "validation_samples": 32}
    config = rulesight.FewshotConfig(
        **write_set(tmp_path / "train", 4, 3, seed=2), init=base, out=tmp_path / "run", seggpt=settings
    )
    run = rulesight.train(config).path
    before, after = RunFolder(base).read_weights(), RunFolder(run).read_weights()
    assert all(torch.equal(before[name], after[name]) for name in before.keys() - {"plan", "sizes"})
    assert after.keys() - before.keys() == {f"prompts.0.{name}" for name in ("image", "colours", "examples")}
    assert RunFolder(run).info.stages == ("prompt-2-phase-1", "prompt-2-phase-2")
    assert cli("fewshot", "evaluate", run, tmp_path / "test", "--json")["iou"]["wood"] > 60

    predictor, image = rulesight.load(run, "cpu"), np.array(Image.open(tmp_path / "test/images/0.png"))
    assert (predictor.predict(image).labels == 2).any()
    assert not (predictor.predict(0 * image).labels == 2).any()
    predictor.model.settings = predictor.model.settings.replace(likeness=(1.5, 2))
    assert not (predictor.predict(image).labels == 2).any()


def test_copies_of_one_prompt_equal_that_prompt_alone_and_different_ones_do_not(model):
    prompt, other, colours, query = torch.rand(4, 1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    alone = model.painter(prompt, colours, query)[0]
    rest = colours.repeat(3, 1, 1, 1), query.repeat(3, 1, 1, 1)
    assert torch.allclose(model.painter(prompt.repeat(3, 1, 1, 1), *rest, ensemble=True)[0], alone, atol=1e-4)
    assert not torch.allclose(
        model.painter(torch.cat([prompt, other, other]), *rest, ensemble=True)[0], alone, atol=1e-3
    )


def test_hidden_colours_do_not_reach_the_model(model):
    prompt, colours, query, one, other = torch.rand(5, 1, 3, 8, 8)
    assert torch.equal(model.painter(prompt, colours, query, one), model.painter(prompt, colours, query, other))


def test_a_labelled_image_chooses_itself_as_the_first_prompt(model):
    assert [model.choose_prompts(model.embed(model.images[index] / 255))[0] for index in (0, 7)] == [0, 7]


def test_four_tiles_are_painted_and_then_only_the_seams(model):
    calls = []

    def count_calls(prompts, prompt_colours, query, known, hidden, ensemble):
        calls.append(known)
        return fixed_palette(10)[len(calls)].view(1, 3, 1, 1).expand(1, 3, 16, 8)

    model.painter.forward = count_calls
    prompts = torch.zeros(1, 3, 8, 8)
    labels = model.patch_and_stitch(torch.zeros(1, 3, 16, 16), prompts, prompts, fixed_palette(10))
    assert labels[::2, ::2].tolist()[2:6] == [
        [1, 1, 1, 5, 5, 2, 2, 2],
        [7, 7, 7, 9, 9, 8, 8, 8],
        [7, 7, 7, 9, 9, 8, 8, 8],
        [3, 3, 3, 6, 6, 4, 4, 4],
    ]
    assert snap(calls[4], fixed_palette(10)[None])[0, 0].tolist() == [1] * 4 + [2] * 4


def test_an_image_far_larger_than_the_labelled_ones_is_painted_in_tiles(base):
    image, mask = (np.asarray(Image.open(base.parent / "test" / part / "0.png")) for part in ("images", "labels"))
    labels = rulesight.load(base, "cpu").predict(np.tile(image, (3, 4, 1))).labels
    assert (labels == np.tile(mask, (3, 4))).mean() > 0.85


def test_pairs_get_their_own_palettes_and_the_half_mask_only_for_equal_classes(model):
    image = torch.zeros(3, SIDE, SIDE, dtype=torch.uint8)
    overviews = [View(image, torch.full((SIDE, SIDE), number, dtype=torch.uint8)) for number in (0, 1)]
    pairs = random_pairs(overviews, model.painter, 2, 16, np.random.default_rng(0))
    equal = (pairs.targets[:, 0, 0] == pairs.targets[:, -1, 0]).tolist()
    assert [torch.equal(hidden, half_mask(4)) for hidden in pairs.hidden] == equal
    assert 0 < sum(equal) < 16
    assert len(pairs.palettes.unique(dim=0)) == 16


def test_masks_have_the_papers_sizes():
    assert half_mask(28).flatten().tolist() == [False] * 784 + [True] * 784
    assert random_mask(28, np.random.default_rng(0)).sum() == round(0.7 * 1568)
    assert seam_mask(28, rows=False, columns=True)[28].nonzero().flatten().tolist() == list(range(10, 18))
    assert seam_mask(28, rows=True, columns=True).sum() == 64


@pytest.mark.parametrize("count", [2, 8, 255])
def test_painted_classes_snap_back(count):
    targets, palette = torch.arange(count).view(1, 1, -1), fixed_palette(count)[None]
    assert torch.equal(snap(paint(targets, palette) + 0.04, palette), targets)


def test_pixels_that_do_not_count_add_no_loss():
    painted, counts = torch.zeros(2, 3, 1, 2), torch.tensor([[[True, False]]] * 2)
    colours = (
        torch.stack([torch.tensor([0.229, 0.224, 0.225]), torch.ones(3)], -1).view(1, 3, 1, 2).expand(2, -1, -1, -1)
    )
    assert painting_loss(painted, colours, counts).item() == pytest.approx(1 - 0.01 / 2)


def test_validations_are_evenly_spaced_and_the_last_ends_the_epoch():
    stage = epoch_stage("base", Schedule(epochs=2, validations=4, batch=5), samples=100, processes=2)
    assert (stage.steps, stage.validate_every) == (24, 3)

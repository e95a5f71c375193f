import numpy as np
import pytest
import torch

from rulesight import SegmentConfig
from rulesight.tasks.segment.graph.evidence import Grid, WorkingImage
from rulesight.tasks.segment.images.tiles import excerpt
from rulesight.tasks.segment.learn.networks.run_model import Model
from rulesight.tasks.segment.learn.pictures import Illustrator, principal_colours

ALWAYS = {"image", "evidence", "superpixels", "actions", "rewards", "prediction"}


def model_for(ndim, **settings):
    config = SegmentConfig(images="images", out="run", diameter=(16, 24), ndim=ndim, evidence="filters", **settings)
    return Model(config)


def image_of(truth, **maps):
    return WorkingImage(np.float32(truth > 0), Grid(1, truth.shape), **maps)


def test_pictures_and_scores_follow_the_policy(two_discs, monkeypatch):
    superpixels, truth = (ids.astype(np.int32) for ids in two_discs)
    model = model_for(2)
    illustrator = Illustrator(model, image_of(truth, superpixels=superpixels, labels=truth))
    of_node = np.array([0, 1, 1, 1, 2, 2, 2])
    monkeypatch.setattr(model, "actions", lambda regions: 1.0 * np.not_equal(*of_node[regions.graph.edges.ends].T))
    right_scores, right = illustrator()
    monkeypatch.setattr(model, "regions", None)  # The graph must not be built again.
    of_node[4:] = 0
    wrong_scores, wrong = illustrator()

    assert set(right) == ALWAYS | {"truth", "scores"}
    assert (right_scores["f1/0.9"], wrong_scores["precision/0.9"], wrong_scores["recall/0.9"]) == (1, 1, 0.5)
    assert (right["prediction"] == right["truth"]).all()
    changed = {name for name in right if (right[name] != wrong[name]).any()}
    assert changed == {"actions", "rewards", "prediction", "scores"}
    # Along the middle row, superpixels 2 and 3 meet at column 17, and the discs at column 23.
    merged, cut = right["actions"][14 * illustrator.zoom, np.array([17, 23]) * illustrator.zoom].astype(int)
    assert merged[2] > merged[0] + 100
    assert cut[0] > cut[2] + 100


@pytest.mark.parametrize("shape", [(1, 1), (40, 900), (9, 20, 30)])
def test_any_image_gives_bounded_rgb_pictures_and_without_labels_no_scores(shape):
    scores, pictures = Illustrator(model_for(len(shape)), image_of(np.zeros(shape)))()
    assert (scores, set(pictures)) == ({}, ALWAYS)
    (size,) = {picture.shape for picture in pictures.values()}
    assert size[2] == 3
    assert max(size) <= 448
    assert all(picture.dtype == np.uint8 for picture in pictures.values())


def test_a_stack_shows_its_middle_slice():
    labels = np.zeros((9, 20, 20), np.int32)
    labels[4, :, 10:] = 1
    picture = Illustrator(model_for(3), image_of(labels, labels=labels))()[1]["image"]
    assert (picture[0, 0, 0], picture[0, -1, 0]) == (0, 255)


def test_embeddings_are_drawn_anew_while_the_critic_trains_them(two_discs):
    model = model_for(2, embeddings={"use": "critic"})
    illustrator = Illustrator(model, image_of(two_discs[1]))
    before = illustrator()[1]["embeddings"]
    torch.nn.init.normal_(model.embedder.unet.head.weight)
    assert (illustrator()[1]["embeddings"] != before).any()


def test_the_direction_of_most_spread_is_red():
    y, x = np.indices((10, 10))
    colours = principal_colours(np.dstack([1.0 * (y > 4), 2.0 * (x > 4)]))
    assert (colours[0, 0].tolist(), colours[0, 9].tolist(), colours[9, 0].tolist()) == (
        [0, 0, 0],
        [255, 0, 0],
        [0, 255, 0],
    )


def test_an_excerpt_goes_where_the_objects_are():
    truth = np.zeros((30, 100))
    truth[10:20, 85:95] = 1
    part = excerpt(image_of(truth), (40, 20))
    assert (part.pixels.shape, part.pixels.sum(), part.grid.origin) == ((30, 20), 100, (0, 80))

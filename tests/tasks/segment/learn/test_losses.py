"""Each loss on a case small enough to work out on paper, and as a teacher of the real network."""

import numpy as np
import pytest
import torch

from rulesight.errors import ConfigError
from rulesight.tasks.segment.graph.evidence import Evidence, Grid, WorkingImage
from rulesight.tasks.segment.graph.superpixels import Regions
from rulesight.tasks.segment.learn.embedding_losses import LOSSES, affinity_loss, contrast_loss, label_loss
from rulesight.tasks.segment.learn.embeddings import EmbeddingExample, EmbeddingLearner, draw_patches
from rulesight.tasks.segment.learn.networks.embedder import Embedder, distance, paired
from rulesight.tasks.segment.settings.learner import EmbeddingSettings
from rulesight.training import Runtime


def row(*values):
    """One patch of one row."""
    return torch.tensor([[values]])


def on_a_line(*positions):
    return row(*positions)[..., None] * torch.tensor([0.6, 0.8])


def test_contrast_pulls_within_superpixels_and_pushes_only_those_that_touch():
    # The means are 0.3, 0.4 and 0.35. Both pixels of the first stray 0.2 too far, and the last two are 0.05 apart.
    loss = contrast_loss(on_a_line(0.0, 0.6, 0.4, 0.35), row(1, 1, 2, 3), "l2")
    assert loss.item() == pytest.approx(0.2 / 3 + (0.2 + 0.25) / 2)


def test_contrast_measures_angles_under_the_cosine_distance():
    # The first superpixel's mean points along the diagonal, 45 degrees from its pixels and from its neighbour.
    loss = contrast_loss(row((1.0, 0.0), (0.0, 1.0), (0.0, 1.0)), row(1, 1, 2), "cosine")
    apart = 1 - np.sqrt(0.5)
    assert loss.item() == pytest.approx((apart - 0.1) / 2 + 0.3 - apart)


def test_affinity_charges_distance_between_like_pixels_and_pays_for_it_between_unlike():
    # At offset 1 the distances are 0.2 (alike), 0.8 (unlike) and 0.4 (alike). At offset 3 there is 1.4 (unlike).
    loss = affinity_loss(on_a_line(0.0, 0.2, 1.0, 1.4), row(0.0, 0.0, 1.0, 1.0), "l2")
    assert loss.item() == pytest.approx((0.1 - 0.4 + 0.2) / 3 - 0.7)


def test_affinity_stops_paying_for_distance():
    assert affinity_loss(on_a_line(0.0, 50.0), row(0.0, 1.0), "l2").item() == pytest.approx(-1)


def test_labels_push_all_objects_apart_whether_they_touch_or_not():
    # The means are 0.3, 2 and 0.5, so only the first and the last are too close.
    loss = label_loss(on_a_line(0.0, 0.6, 2.0, 0.5), row(7, 7, 0, 9), "l2")
    assert loss.item() == pytest.approx(0.2**2 / 3 + 0.6**2 / 3 + 0.001 * 2.8 / 3)


@pytest.mark.parametrize("loss", [contrast_loss, label_loss])
def test_one_id_in_two_patches_is_two_unrelated_segments(loss):
    vectors = torch.cat([on_a_line(0.0, 0.0), on_a_line(0.5, 0.5)])
    assert loss(vectors, torch.ones(2, 1, 2, dtype=torch.int64), "l2").item() == pytest.approx(0, abs=0.001)


@pytest.mark.parametrize("offset", [(0, 1), (3, 3), (1, 0, 3), (0, 0, 6), (0, 16)])
def test_no_pair_wraps_round_the_border(offset):
    positions = np.indices((4, 5, 6)[-len(offset) :])
    first, second = paired(offset)
    assert (offset == (positions[second] - positions[first]).reshape(len(offset), -1).T).all()
    assert positions[first][0].size == np.maximum(np.subtract(positions.shape[1:], offset), 0).prod()


def dark_and_bright_halves(ndim):
    """A ball on grey ground, whose halves are two objects. The affinity loss parts only the sharpest steps."""
    position = np.indices((24, 24) if ndim == 2 else (12, 12, 16)) + 0.5
    position -= position.mean(tuple(range(1, ndim + 1)), keepdims=True)
    labels = ((np.linalg.norm(position, axis=0) < (9 if ndim == 2 else 6)) * (1 + (position[-1] > 0))).astype(np.int32)
    image = WorkingImage(np.float32([0.75, 0, 1.5])[labels], Grid(1, labels.shape), superpixels=labels, labels=labels)
    inside = np.float32(labels > 0)
    return Regions.of(image, Evidence(inside, inside * (np.abs(position[-1]) < 1), inside))


@pytest.mark.parametrize(("ndim", "kind"), [(2, "cosine"), (2, "l2"), (3, "cosine")])
@pytest.mark.parametrize("loss", LOSSES)
def test_training_lowers_the_loss_and_parts_two_objects(loss, ndim, kind):
    torch.manual_seed(0)
    regions, rng = dark_and_bright_halves(ndim), np.random.default_rng(0)
    embedder = Embedder(ndim, EmbeddingSettings(distance=kind, size=4, widths=(8, 8))).eval()
    examples = [EmbeddingExample.of(regions, loss)]
    learner, runtime = EmbeddingLearner(embedder, 0.03, loss, examples), Runtime(torch.device("cpu"), 60)
    learner.setup(runtime)

    def across_and_within():
        """Give the mean distance of pixels 3 apart: across the seam, and along it inside one object."""
        vectors, labels = embedder.embed(regions).detach(), torch.from_numpy(regions.superpixels)
        across = (labels[..., :-3] == 1) & (labels[..., 3:] == 2)
        within = (labels[:-3] == labels[3:]) & (labels[3:] > 0)
        return (
            distance(vectors[..., :-3, :], vectors[..., 3:, :], kind)[across].mean().item(),
            distance(vectors[:-3], vectors[3:], kind)[within].mean().item(),
        )

    score, (untrained_across, _) = learner.validate().score, across_and_within()
    for step in range(runtime.steps):
        runtime.step = step
        learner.step(draw_patches(examples, 2, rng))
    across, within = across_and_within()
    assert learner.validate().score > score + 0.1
    assert across > untrained_across + 0.1
    assert across > 1.5 * within


@pytest.mark.parametrize("shape", [(1, 1), (2, 7), (1, 3, 2)])
@pytest.mark.parametrize("kind", ["cosine", "l2"])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_tiny_flat_image_gives_finite_gradients(loss, kind, shape):
    target = np.zeros(shape, np.float32 if loss == "affinity" else np.int64)
    maps, targets = draw_patches(
        [EmbeddingExample(np.zeros((2, *shape), np.float32), target)], 2, np.random.default_rng(0)
    )
    embedder = Embedder(len(shape), EmbeddingSettings(distance=kind))
    learner = EmbeddingLearner(embedder, 0.01, loss, [EmbeddingExample(maps[0].numpy(), target)])
    learner.setup(Runtime(torch.device("cpu"), 1))
    learner.step((maps, targets))
    assert all(weights.grad.isfinite().all() for weights in embedder.parameters())


def test_the_loss_with_labels_is_the_default_with_them_and_refused_without():
    assert EmbeddingSettings().chosen_loss(has_labels=True) == "labels"
    assert EmbeddingSettings().chosen_loss(has_labels=False) == "contrast"
    assert EmbeddingSettings(loss="affinity").chosen_loss(has_labels=True) == "affinity"
    with pytest.raises(ConfigError, match="--labels"):
        EmbeddingSettings(loss="labels").chosen_loss(has_labels=False)

import numpy as np
import torch

from rulesight.parallel import ProcessPool, Workers
from rulesight.tasks.segment.learn.synthetic import stream
from rulesight.tasks.segment.learn.synthetic.looks import LOOKS
from rulesight.tasks.segment.learn.synthetic.stream import Batch, Stream, cropped
from rulesight.threads import keep_to_one_thread


def test_a_batch_depends_neither_on_the_steps_before_it_nor_on_the_workers(monkeypatch):
    def last_batch(steps, workers, seed=0):
        batches = Stream(seed, 3, torch.device("cpu"), workers)
        return [batches.draw(step, np.random.default_rng(step)) for step in steps][-1]

    monkeypatch.setattr(stream, "_FEWEST_SERIES", 2)
    monkeypatch.setattr(stream, "_MOST_SERIES", 3)  # so that the pool is overwritten
    unbroken = last_batch(range(20), Workers())
    with ProcessPool(2, keep_to_one_thread) as workers:
        assert all(map(torch.equal, unbroken, last_batch([19], workers)))
    assert not unbroken.colours.equal(last_batch([19], Workers(), seed=1).colours)


def test_crops_take_every_place_and_symmetry_and_their_targets_move_with_them():
    image = torch.arange(9, dtype=torch.uint8).view(3, 3).expand(400, 3, 3, 3)
    colours, targets, _ = cropped(Batch(image.half(), image, torch.zeros(400, 1)), 2, np.random.default_rng(0))
    windows = [image[0, 0, y : y + 2, x : x + 2] for y in (0, 1) for x in (0, 1)]
    wanted = [each.rot90(turns) for window in windows for each in (window, window.T) for turns in range(4)]
    assert (255 * targets[:, 0]).round().byte().unique(dim=0).equal(torch.stack(wanted).unique(dim=0))
    assert colours.flatten(2).argsort().equal(targets[:, :3].flatten(2).argsort())


def test_forty_series_give_each_look_its_share():
    looks, total = [stream._look_of(series) for series in range(100, 140)], sum(look.share for look in LOOKS)
    assert all(abs(looks.count(look) - 40 * look.share / total) < 2 for look in LOOKS)

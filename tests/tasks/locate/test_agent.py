from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rulesight import LocateConfig
from rulesight.metrics.boxes import all_ious
from rulesight.tasks.locate.actions import WHOLE, move, moves, rewards
from rulesight.tasks.locate.agent import States, agent_views
from rulesight.tasks.locate.annotations import list_entries
from rulesight.tasks.locate.config import Sources
from rulesight.tasks.locate.examples import Examples
from rulesight.tasks.locate.features import CHANNELS, GRID, pool
from rulesight.tasks.locate.learners import dqn
from rulesight.tasks.locate.model import Model
from rulesight.tasks.locate.search import search
from rulesight.tasks.locate.train import fit_all
from rulesight.training import Engine


@given(st.lists(st.integers(0, 12), max_size=40))
def test_no_path_leaves_the_image_or_loses_the_window(actions):
    window = WHOLE[None]
    for action in actions:
        window = move(window, torch.tensor([action]))
    assert ((window >= 0) & (window <= 1)).all()
    assert (window[:, 2:] - window[:, :2] > 0.99 / 224).all()


def test_the_actions_reach_the_known_shares_of_vocs_objects(public):
    entries = list_entries([public("voc2007_mini") / "val"], Sources(), ("val", "test"))
    objects, windows, best, shares = (
        torch.cat([each.read(print)[1] for each in entries]),
        WHOLE[None],
        torch.zeros(532),
        [],
    )
    for _ in range(5):
        best, windows = best.maximum(all_ious(windows, objects).amax(0)), moves(windows).flatten(0, 1)
        shares.append(100 * (best >= 0.5).float().mean().item())
    assert shares == pytest.approx([11.8, 28.0, 51.5, 75.0, 91.4], abs=0.25)


def test_a_first_hit_earns_five_and_any_other_move_one_or_minus_one():
    corner, half = torch.tensor([0, 0, 0.5, 0.5]), torch.tensor([0.5, 0, 1, 1])
    found = torch.tensor([[False], [True], [False]])
    assert rewards(WHOLE.repeat(3, 1), torch.stack([corner, corner, half]), corner.repeat(3, 1, 1), found).tolist() == [
        5,
        1,
        -1,
    ]


def test_double_q_learning_values_the_other_networks_choice_and_nothing_after_the_end():
    valued, choosing = torch.tensor([[10.0, 2]] * 2), torch.tensor([[0.0, 1]] * 2)
    assert dqn.targets(torch.ones(2), torch.tensor([False, True]), valued, choosing, 0.5).tolist() == [2, 1]


def test_pooling_averages_exactly_over_parts_of_patches():
    ramp = torch.arange(GRID).float().expand(1, 1, GRID, GRID)
    assert pool(ramp, torch.tensor([[1.5, 0, 4.5, GRID]]) / GRID, 2)[0, 0, 0].tolist() == pytest.approx([5 / 3, 10 / 3])


def test_the_search_values_each_level_in_one_batch():
    sizes = []

    def value(states):
        sizes.append(len(states.windows))
        return -torch.arange(13.0).expand(sizes[-1], -1)

    tree = search(value, States.start(torch.zeros(1, dtype=torch.long), 3), 5)
    assert (sizes, len(tree.windows), tree.action_pairs[0][0]) == ([1, 2, 4, 8], 31, "top left")
    assert torch.equal(tree.windows[1:], move(tree.windows[:15].repeat_interleave(2, 0), tree.actions))


def squares_found(folder, seed=0, **settings):
    """Each image has a bright square in one corner, which is two moves away. Give the share that the agent walks to."""
    start = States.start(torch.arange(4), 3)
    squares = start.after(torch.arange(4)).after(torch.arange(4)).windows
    maps = torch.zeros(4, CHANNELS, GRID, GRID)
    for image, (left, top, right, bottom) in zip(maps, (squares * GRID).round().long(), strict=True):
        image[:8, top:bottom, left:right] = 8
    skipped = {"votes": {"steps": 0}, "imitation": {"steps": 0}, "q": {"steps": 0}}
    config = LocateConfig(data=["toy"], out=folder, levels=3, seed=seed, tensorboard=False, **skipped | settings)
    with Engine(config) as engine:
        engine.start(config, "toy")
        model, examples = (
            Model(SimpleNamespace(config=SimpleNamespace(hidden_size=1)), config),
            Examples(maps, squares[:, None]),
        )
        fit_all(model, config, examples, examples, engine)
    views, states = agent_views(maps, model.voter(maps)), start
    for _ in range(2):
        states = states.after(model.agent(views, states)[:, :5].argmax(1))
    return (all_ious(states.windows, squares).diag() > 0.5).float().mean().item()


Q = {"steps": 300, "rate": 2e-3, "episode": 2, "head_start": 64, "batch": 32, "target_every": 20}


@pytest.mark.parametrize("settings", [{"q": Q}, {"q": Q | {"double": False}}, {"imitation": {"steps": 80}}])
def test_the_agent_learns_to_walk_to_a_bright_square(tmp_path, settings):
    assert squares_found(tmp_path, **settings) == 1


def test_it_does_not_untrained_or_with_the_reward_flipped(tmp_path, monkeypatch):
    assert squares_found(tmp_path / "untrained") <= 0.25
    monkeypatch.setattr(dqn, "rewards", lambda *arguments: -rewards(*arguments))
    assert squares_found(tmp_path / "flipped", q=Q) <= 0.25

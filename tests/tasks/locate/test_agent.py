import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rulesight import LocateConfig
from rulesight.metrics.boxes import all_ious, box_iou
from rulesight.tasks.locate import learners
from rulesight.tasks.locate.agent import GROUPS, NAMES, WHOLE, QNetwork, move, moves, reach
from rulesight.tasks.locate.annotations import list_entries
from rulesight.tasks.locate.config import Sources
from rulesight.tasks.locate.examples import Examples
from rulesight.tasks.locate.learners import rewards, teacher_values
from rulesight.tasks.locate.search import search
from rulesight.tasks.locate.train import fit_agent
from rulesight.tasks.locate.votes import Guesses
from rulesight.training import Engine


def after(*actions):
    window = WHOLE[None]
    for action in actions:
        window = move(window, torch.tensor([action]))
    return window[0]


def scripted(*names):
    """Grow a tree of three levels by these six moves."""
    script = iter(names)
    nothing = Guesses(torch.zeros(1, 1, 4), torch.zeros(1, 1))
    return search(lambda states: torch.eye(13)[None, NAMES.index(next(script))], nothing, 3, 2)


@given(st.lists(st.integers(0, 12), max_size=40))
def test_no_path_leaves_the_image_or_loses_the_window(actions):
    window = after(*actions)
    assert ((window >= 0) & (window <= 1)).all()
    assert (window[2:] - window[:2] > 0.99 / 224).all()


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


@given(st.lists(st.integers(0, 12), max_size=4), st.integers(0, 12))
def test_a_box_one_move_away_is_within_reach_of_one_move(path, last):
    start, box = after(*path), after(*path, last)
    assert reach(start, box, 2).tolist() == pytest.approx([box_iou(start, box).item(), 1, 1], abs=1e-4)


def test_only_a_window_that_finds_what_no_other_branch_does_is_rewarded():
    corner = after(0, 0)[None, None]
    alone = rewards(scripted("top left", "right", "top left", "right", "bottom right", "down"), corner)[0]
    assert alone.tolist() == pytest.approx([0, 0, 5, 0, 0, 0], abs=0.15)
    # A move down and one to the bottom left end in the same place in either order.
    forest = scripted("bottom left", "down", "centre", "down", "bottom left", "up")
    assert box_iou(forest.windows[0, 4], forest.windows[0, 5]) > 0.99
    assert rewards(forest, forest.windows[:, 4, None])[0, 3:5].tolist() == pytest.approx([0, 0], abs=0.01)


def test_the_teacher_values_the_move_that_leads_to_an_object_two_moves_away():
    forest = scripted("top left", "right", "top left", "right", "top left", "right")
    values = teacher_values(forest, after(2, 2)[None, None])[0, 0]
    assert (NAMES[values.argmax()], values.max().item()) == ("bottom left", pytest.approx(0.8 * 5, abs=0.01))


def test_padding_earns_nothing():
    forest = scripted("top left", "right", "top left", "right", "top left", "right")
    assert teacher_values(forest, torch.zeros(1, 3, 4)).max() == rewards(forest, torch.zeros(1, 3, 4)).max() == 0


def test_double_q_learning_values_the_other_networks_choice_and_nothing_after_the_end():
    valued, choosing = torch.tensor([[10.0, 2]] * 2), torch.tensor([[0.0, 1]] * 2)
    assert learners.targets(torch.ones(2), torch.tensor([False, True]), valued, choosing, 0.5).tolist() == [2, 1]


@pytest.mark.parametrize("history", [0, 3])
def test_a_tree_follows_its_moves_and_is_the_same_alone_as_among_others(history):
    torch.manual_seed(0)
    agent, guesses = QNetwork(history), Guesses(moves(moves(WHOLE)[:3]), torch.rand(3, 13))
    tree = search(agent, guesses, 5, history).tree(1)
    assert torch.equal(tree.windows[1:], move(tree.windows[:15].repeat_interleave(2, 0), tree.actions))
    assert tree.actions[::2].max() < GROUPS[1].start <= tree.actions[1::2].min()
    assert torch.equal(tree.actions, search(agent, guesses.of(slice(1, 2)), 5, history).actions[0])


def test_each_replayed_move_of_a_pruned_tree_leads_to_its_own_next_state():
    torch.manual_seed(0)
    guesses = Guesses(moves(WHOLE)[None], torch.ones(1, 13))
    forest = search(lambda states: torch.rand(1, 13), guesses, 7, 3, most_forks=2)
    rows = learners.transitions(forest, torch.zeros_like(forest.actions))
    assert rows["is_last"].tolist() == [False] * 10 + [True] * 4
    assert torch.equal(rows["next_histories"][:10], torch.cat([rows["histories"][:10, 1:], rows["actions"][:10]], 1))


def squares_found(folder, seed=0, **settings):
    """Each image has a square two moves away in one corner, and a less trusted guess at nothing in the next."""
    squares = torch.stack([after(corner, corner) for corner in range(4)])
    guesses = Guesses(torch.stack([squares, squares.roll(1, 0)], 1), torch.tensor([[0.9, 0.4]] * 4))
    skipped = {"imitation": {"steps": 0}, "q": {"steps": 0}}
    config = LocateConfig(data=["toy"], out=folder, levels=3, seed=seed, tensorboard=False, **skipped | settings)
    with Engine(config) as engine:
        engine.start(config, "toy")
        agent, examples = QNetwork(config.history), Examples(guesses, squares[:, None])
        fit_agent(agent, config, examples, examples, engine)
    return (box_iou(search(agent, guesses, 3, 3).windows, squares[:, None]).amax(1) > 0.5).float().mean().item()


Q = {"steps": 150, "rate": 3e-3, "episode": 2, "head_start": 64, "batch": 128, "target_every": 10}
IMITATION = {"steps": 40, "rate": 5e-3}


@pytest.mark.parametrize("settings", [{"q": Q}, {"q": Q | {"double": False}}, {"imitation": IMITATION}])
def test_the_agent_learns_to_walk_to_the_trusted_square(tmp_path, settings):
    assert squares_found(tmp_path, **settings) == 1


def test_it_does_not_untrained_or_with_the_reward_or_the_teacher_flipped(tmp_path, monkeypatch):
    # One random start may walk into two of the four corners by luck.
    assert sum(squares_found(tmp_path / f"untrained-{seed}", seed) for seed in range(8)) / 8 <= 0.25
    monkeypatch.setattr(learners, "rewards", lambda *arguments: -rewards(*arguments))
    assert squares_found(tmp_path / "reward", q=Q) <= 0.25
    monkeypatch.setattr(learners, "teacher_values", lambda *arguments: -teacher_values(*arguments))
    assert squares_found(tmp_path / "teacher", imitation=IMITATION) <= 0.25


def test_the_longest_episode_trains(tmp_path):
    squares_found(tmp_path, q={"steps": 1, "episode": 100, "head_start": 1}, imitation={"steps": 1})
    assert '"loss"' in (tmp_path / "metrics.jsonl").read_text().splitlines()[-1]

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from rulesight import ConfigError, SegmentConfig
from rulesight.rules import Aspect, Objects, Ring, Rule, Size, Template
from rulesight.runs.writer import changed_settings
from rulesight.tasks.segment.rules.base import combine

PLUGIN = """
from rulesight.rules import Rule

class Plugged(Rule):
    kind: str = "plugged"
    level: float = 1

    def __call__(self, objects):
        return objects.fill * self.level
"""


class Fixed(Rule):
    kind: str = "fixed"
    values: tuple[float, ...] = ()
    limit: float | None = 1

    def __call__(self, objects):
        return np.log(self.values)


def reread(config, folder):
    (folder / "config.toml").write_text(config.to_toml())
    return SegmentConfig.from_toml(folder / "config.toml")


def test_own_and_built_in_rules_survive_the_config_file(config_with, tmp_path):
    config = config_with(Fixed(values=(1, 2)), Aspect(range=(1, 2)), Ring(radius=(0, 5))).completed()
    stored = reread(config, tmp_path)
    assert stored == config
    changed = config.replace(rules=[*config.rules[:4], Fixed(values=(3,)), *config.rules[5:]])
    assert changed_settings(stored, changed) == ["rules[4].values (was (1.0, 2.0), now (3.0,))"]


def test_a_template_keeps_its_outlines_and_needs_its_file_no_more(config_with, scores, tmp_path):
    mask, cut = np.zeros((2, 70, 70), bool)
    mask[10:34, 10:22] = mask[10:22, 10:46] = cut[50:, 50:] = cut[40, 40] = True
    Image.fromarray(mask | cut).save(tmp_path / "mask.png")
    config = config_with({"kind": "template", "mask": str(tmp_path / "mask.png")})
    (tmp_path / "mask.png").unlink()
    assert reread(config, tmp_path) == config
    (outline,) = config.rules[0].outlines
    assert np.ptp(outline, axis=0) == pytest.approx([24, 36], abs=0.6)
    assert scores(config.rules[0], mask.T)[0] > 0.9


def test_a_missing_or_empty_mask_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"mask\.png"):
        Template(mask=tmp_path / "mask.png")
    Image.new("L", (9, 9)).save(tmp_path / "mask.png")
    with pytest.raises(ConfigError, match=r"mask\.png shows no object"):
        Template(mask=[tmp_path / "mask.png"])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"kind": "elipse"}, "Did you mean 'ellipse'.*aspect, circle.*install the package"),
        ({"range": [1, 2]}, "needs a kind"),
        ("rod", "give a table"),
        ({"kind": "rod", "widht": [1, 2]}, "'rod'.*Did you mean 'width'"),
        ({"kind": "aspect", "range": [0.5, 1]}, "'aspect'.*at least 1"),
        ({"kind": "intensity", "range": [100, 255]}, "'intensity'.*shares"),
        ({"kind": "template"}, "either mask"),
        ({"kind": "template", "outlines": [[[0, 0], [1, 1], [2, 2]]]}, "no area"),
        (Fixed(limit=None), "'fixed' cannot be stored"),
        (Fixed(kind="other"), "Fixed needs a kind of its own"),
    ],
)
def test_a_bad_rule_gets_one_clear_line(config_with, rule, message):
    with pytest.raises(ConfigError, match=message) as caught:
        config_with(rule)
    assert "\n" not in str(caught.value)


def test_a_subclass_that_would_load_as_its_parent_is_refused(config_with):
    class Stricter(Size):
        pass

    with pytest.raises(ConfigError, match="Stricter needs a kind of its own"):
        config_with(Stricter())


def test_a_package_is_imported_for_its_entry_point_and_never_by_name(config_with, tmp_path, monkeypatch):
    (tmp_path / "plugged.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    for kind in "plugged", "plugged:Plugged":
        with pytest.raises(ConfigError, match="Unknown rule kind"):
            config_with({"kind": kind})
    assert "plugged" not in sys.modules

    info = tmp_path / "site" / "plugged-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: plugged\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[rulesight.rules]\nplugged = plugged:Plugged\nbroken = plugged:Gone\n")
    monkeypatch.syspath_prepend(info.parent)
    assert config_with({"kind": "plugged", "level": 2}).rules == (sys.modules["plugged"].Plugged(level=2),)
    with pytest.raises(ConfigError, match="Cannot load the rule 'broken'"):
        config_with({"kind": "broken"})


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(("values", "message"), [((1,), r"shape \(1,\) for 2"), ((1, -1), "NaN for 1 of 2")])
def test_bad_scores_name_their_rule(values, message):
    with pytest.raises(ConfigError, match=f"'fixed' returned .*{message}"):
        combine([Fixed(values=values)], Objects.from_labels([[1, 2]]))


def test_naming_rules_imports_nothing_slow():
    code = "import sys, rulesight; rulesight.rules.Template, rulesight.SegmentConfig; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "scipy", "skimage"} & set(imported)


def test_a_smoothly_drawn_mask_is_one_object_and_an_inverted_one_is_refused(grid, tmp_path):
    disc = (255 * np.clip(20.5 - np.hypot(*grid()), 0, 1)).astype(np.uint8)
    Image.fromarray(disc).save(tmp_path / "smooth.png")
    Image.fromarray(disc == 0).save(tmp_path / "inverted.png")
    (outline,) = Template(mask=tmp_path / "smooth.png").outlines
    assert np.hypot(*np.transpose(outline)) == pytest.approx(19.5, abs=0.6)
    with pytest.raises(ConfigError, match="invert it"):
        Template(mask=tmp_path / "inverted.png")

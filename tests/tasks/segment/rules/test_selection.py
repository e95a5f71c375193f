import pytest

from rulesight import ConfigError
from rulesight.rules import Aspect, Circle, Convexity, Count, Intensity, Rectangle, Ring, Rod, Roundness, Template

BAR = Template(outlines=[[(0, 0), (0, 50), (10, 50), (10, 0)]])


@pytest.mark.parametrize(
    ("shape", "rules", "kinds"),
    [
        ("round", [], {"ellipse"}),
        ("convex", [], {"convexity"}),
        ("round", [Aspect(range=(2, 3))], {"ellipse", "aspect"}),
        ("round", [Rod()], {"rod"}),
        ("round", [BAR], {"template"}),
        ("round", [Convexity()], {"convexity"}),
        ("round", [Rectangle(weight=0)], {"ellipse", "rectangle"}),
        ("rod", [Convexity()], {"rod", "convexity"}),
        ("rod", [Rectangle()], {"rectangle"}),
    ],
)
def test_a_rule_for_the_whole_outline_replaces_the_default(config_with, shape, rules, kinds):
    config = config_with(*rules, shape=shape).completed()
    assert sorted(rule.kind for rule in config.rules) == sorted({"size", "alike", "support", *kinds})
    assert config.completed() == config


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([Rectangle(width=(2, 3), length=(10, 12))], "'rectangle' needs a diameter of 5.05 to 6.77, but --diameter"),
        ([Rod(width=(40, 50))], "'rod' needs a diameter of at least 40, but --diameter needs 20 to 30"),
        ([Circle(radius=(40, 50))], "'circle'.*--diameter"),
        ([Roundness(), Aspect(range=(3, 5))], "'roundness' needs an aspect of 1 to 1.25, but the rule 'aspect'"),
        ([Roundness(), Rod(width=(3, 4), length=(80, 99))], "'roundness'.*'rod'"),
        ([Circle(), BAR], "'circle'.*'template'"),
        ([Rectangle(width=(8, 9), length=(50, 60)), Aspect(range=(1, 2))], "'rectangle'.*'aspect'"),
        ([Count(range=(1, 20)), Count(range=(21, 30))], "'count'.*a second rule 'count' needs 21 to 30"),
        ([Intensity(range=(0, 0.3)), Intensity(range=(0.5, 1))], "'intensity'.*second"),
        ([Ring(radius=(0, 9)), Ring(radius=(20, 30))], "'ring'.*second"),
        ([Ring(radius=(0, 9), orientation=way) for way in ("radial", "tangential")], "angle"),
        ([Rod(width=(30, 40), length=(5, 8))], "'rod' has a width above its length"),
    ],
)
def test_a_contradiction_names_both_sides(config_with, rules, message):
    with pytest.raises(ConfigError, match=message):
        config_with(*rules)


@pytest.mark.parametrize(
    "rules",
    [
        [Rod(width=(4, 5), length=(90, 120)), Aspect(range=(1, 2))],  # coiled
        [Rectangle(), Roundness()],  # squares
        [Ring(radius=(0, 9), centre=(0, 0)), Ring(radius=(20, 30), centre=(0, 25))],
        [Roundness(weight=0), Aspect(range=(3, 5))],
        [Aspect(range=(1, 3)), Aspect(range=(3, 5))],
    ],
)
def test_unusual_rules_are_accepted(config_with, rules):
    assert config_with(*rules, ndim=2).rules == tuple(rules)


@pytest.mark.parametrize(
    "rule", [Rectangle(), BAR, Ring(radius=(1, 2), centre=(3, 4)), Rod(width=(4, 5), length=(80, 90))]
)
def test_what_fits_only_2d_is_refused_once_the_images_are_stacks(config_with, rule):
    config = config_with(rule)
    with pytest.raises(ConfigError, match=f"the rule '{rule.kind}'"):
        config.replace(ndim=3)

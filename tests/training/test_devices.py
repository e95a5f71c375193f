import pytest
import torch

from rulesight.errors import ConfigError
from rulesight.training.processes import pick_device


def test_auto_prefers_a_gpu(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert pick_device("auto").type == "cuda"


@pytest.mark.parametrize(("name", "message"), [("cuda", "'cuda' is not available"), ("gpu", "Unknown device 'gpu'")])
def test_a_device_that_is_not_there_is_named(name: str, message: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ConfigError, match=message):
        pick_device(name)

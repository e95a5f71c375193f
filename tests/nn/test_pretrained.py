import pytest

from rulesight.errors import InputError
from rulesight.nn.pretrained import restored
from rulesight.runs.weights import as_tensor


@pytest.mark.parametrize(
    "architecture",
    [{"model_type": "yoso"}, {"model_type": "upernet", "backbone_config": {"model_type": "timm_backbone"}}],
)
def test_a_run_cannot_name_a_model_type_that_fetches_code(architecture):
    with pytest.raises(InputError, match="is not loaded"):
        restored({"architecture.json": as_tensor(architecture)})

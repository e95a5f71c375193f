"""Models of the transformers library: from a hub or a folder, and again from the copy in a run."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from rulesight.errors import InputError
from rulesight.extras import require

MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's colours
DINOV2_KINDS = "dinov2", "dinov2_with_registers"
_ARCHITECTURE = "architecture.json"
# Through these keys, or any that starts with an underscore, a config can make transformers fetch code or a model.
_UNSAFE_KEYS = {"attn_implementation", "experts_implementation", "auto_map", "quantization_config", "backbone"}
_UNSAFE_KEYS |= {"use_pretrained_backbone", "use_timm_backbone", "custom_pipelines", "use_kernels"}
# Some other model types download code as they are built. These are our backbones, the segmenters, and theirs.
_SAFE_KINDS = {*DINOV2_KINDS, "resnet", "seggpt"}
_SAFE_KINDS |= {"beit", "data2vec-vision", "dpt", "mobilenet_v2", "mobilevit", "mobilevitv2", "segformer", "upernet"}
_SAFE_KINDS |= {"bit", "convnext", "convnextv2", "swin", "swinv2"}


def normalised(images: Tensor) -> Tensor:
    """Turn (..., 3, Y, X) from 0 to 1 into what the models expect."""
    return (images - images.new_tensor(MEAN)[:, None, None]) / images.new_tensor(SPREAD)[:, None, None]


def denormalised(images: Tensor) -> Tensor:
    return images * images.new_tensor(SPREAD)[:, None, None] + images.new_tensor(MEAN)[:, None, None]


def load_pretrained(source: str, flag: str, *kinds: str, loader: str = "AutoModel") -> Any:
    """Load a frozen model by its name on the Hugging Face hub, or from a folder.

    Args:
        flag: The flag that names it, for messages.
        kinds: The model types that will do. Without any, all that `loader` takes.
    """
    with _transformers() as transformers:
        try:
            values, _ = transformers.PreTrainedConfig.get_config_dict(source)
            if "model_type" not in values:
                raise OSError("no config.json")
            if kinds and values["model_type"] not in kinds:
                raise InputError(f"{source} is a {values['model_type']} model. Give {flag} a {' or '.join(kinds)}.")
            model, loading = getattr(transformers, loader).from_pretrained(
                source, config=_config(json.dumps(values)), dtype=torch.float32, output_loading_info=True
            )
        except InputError:
            raise
        except Exception as error:  # the hub's client and the decoders raise errors of many types
            cause = (str(error).strip() or type(error).__name__).splitlines()[0][:160]
            problem = f"Cannot load the model in {source} ({cause})" if Path(source).exists() else None
            raise InputError(
                f"{problem or f'Cannot download the model {source}'}. Fetch it elsewhere, as with "
                f"`hf download NAME --local-dir FOLDER`, and give {flag} that folder."
            ) from error
    if missing := sorted(name for name in loading["missing_keys"] if "pooler" not in name and "batches" not in name):
        raise InputError(f"{source} lacks weights such as {missing[0]}. Give {flag} a model trained for this use.")
    model.eval().requires_grad_(False)
    if model.config.model_type in DINOV2_KINDS and _has_processor(source):
        _take_imagenet_colours(model, *colour_statistics(source, model))
    return model


def colour_statistics(source: str, model: Any) -> tuple[Tensor, Tensor]:
    """Give the mean and spread (3, 1, 1) by which the model's image processor scales RGB from 0 to 1.

    If the processor reorders the colours, the first layer is changed to take RGB, so a run has no more to store.
    """
    with _transformers() as transformers:
        try:
            if _has_processor(source):
                processor = transformers.AutoImageProcessor.from_pretrained(
                    source, trust_remote_code=False, backend="pil"
                )
            else:
                processor = transformers.IMAGE_PROCESSOR_MAPPING[type(model.config)]["pil"]()
            # Processors differ in which of their settings they heed, so we watch what becomes of four colours.
            swatches = [Image.new("RGB", (8, 8), colour) for colour in ("black", "red", "lime", "blue")]
            colours = processor(swatches, do_resize=False, do_center_crop=False, do_pad=False, return_tensors="pt")
        except Exception as error:  # as in `load_pretrained`
            cause = (str(error).strip() or type(error).__name__).splitlines()[0][:160]
            raise InputError(
                f"Cannot use the preprocessor_config.json of {source} ({cause}). Save the image processor again."
            ) from error
    black, *primaries = colours["pixel_values"][..., 0, 0].float()
    gains, places = (torch.stack(primaries) - black).max(1)
    layer = _first_layer(model)
    layer.weight.copy_(layer.weight[:, places])
    return (-black[places] / gains).view(3, 1, 1), (1 / gains).view(3, 1, 1)


def _has_processor(source: str) -> bool:
    from transformers.utils import cached_file

    names = "preprocessor_config.json", "processor_config.json"
    return any(cached_file(source, name, _raise_exceptions_for_missing_entries=False) for name in names)


def _first_layer(model: Any) -> Any:
    return next(layer for layer in model.modules() if isinstance(layer, torch.nn.Conv2d))


def _take_imagenet_colours(model: Any, mean: Tensor, spread: Tensor) -> None:
    """Let a DINOv2 that learned with another mean and spread take `normalised` images. Its patches have no padding."""
    gain, offset = torch.tensor(SPREAD).view(3, 1, 1) / spread, (torch.tensor(MEAN).view(3, 1, 1) - mean) / spread
    if max((gain - 1).abs().max(), offset.abs().max()) > 1e-4:
        layer = _first_layer(model)
        layer.bias += (layer.weight * offset).sum((1, 2, 3))
        layer.weight *= gain


def stored(model: Any) -> dict[str, Tensor]:
    """Give the weights with their architecture, so that a run needs no download."""
    text = json.dumps(json.loads(model.config.to_json_string(use_diff=False), object_hook=_safe), sort_keys=True)
    return model.state_dict() | {_ARCHITECTURE: torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}


def restored(weights: Mapping[str, Tensor], loader: str = "AutoModel") -> Any:
    """Undo `stored`."""
    weights = dict(weights)
    with _transformers() as transformers:
        config, builder = _config(weights.pop(_ARCHITECTURE).numpy().tobytes().decode()), getattr(transformers, loader)
        model_class = builder._model_mapping[type(config)] if loader.startswith("Auto") else builder
        # Unlike `load_state_dict`, this follows the library's renamings of weights, and draws no random ones first.
        model, loading = model_class.from_pretrained(None, config=config, state_dict=weights, output_loading_info=True)
    if loading["missing_keys"]:
        raise KeyError(min(loading["missing_keys"]))
    return model.eval().requires_grad_(False)


def _safe(values: dict[str, Any]) -> dict[str, Any]:
    if (kind := values.get("model_type", "resnet")) not in _SAFE_KINDS:
        raise InputError(f"The model type {kind!r:.40} is not loaded. Use one of {', '.join(sorted(_SAFE_KINDS))}.")
    return {key: value for key, value in values.items() if not key.startswith("_") and key not in _UNSAFE_KEYS}


def _config(text: str) -> Any:
    from transformers import AutoConfig

    return AutoConfig.for_model(**json.loads(text, object_hook=_safe))


@contextmanager
def _transformers() -> Iterator[Any]:
    """Import the library, and hold back its progress bars, reports and retry messages."""
    require("This task", "pretrained", "transformers")
    import transformers

    hub, own = logging.getLogger("huggingface_hub"), transformers.logging
    levels, bars = (hub.level, own.get_verbosity()), own.is_progress_bar_enabled()
    hub.setLevel(logging.ERROR)
    own.set_verbosity_error()
    own.disable_progress_bar()
    try:
        yield transformers
    finally:
        hub.setLevel(levels[0])
        own.set_verbosity(levels[1])
        if bars:
            own.enable_progress_bar()

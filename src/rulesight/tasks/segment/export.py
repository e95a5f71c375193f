"""`segment export`: a run's evidence network in the format of the BioImage Model Zoo."""

import hashlib
import io
import json
import math
import warnings
from importlib.metadata import version
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from rulesight.atomic import atomic_path
from rulesight.errors import ConfigError, RunError
from rulesight.runs.folder import RunFolder
from rulesight.tasks.batch import Outcome
from rulesight.tasks.segment.learn.networks.evidence import EvidenceNetwork
from rulesight.tasks.segment.learn.networks.portable import PortableEvidence
from rulesight.tasks.segment.learn.networks.run_model import read_model
from rulesight.tasks.segment.settings import ExportOptions, SegmentConfig

_FORMAT = "0.5.3"  # not the newest, since programs read only what their own copy of the library knows
_EPS = 1e-4
_MANUAL = """# {name}

This network comes from rulesight {version}. For each pixel it gives the chance of foreground, and the chance of a
boundary between objects. It expects {kind} with objects that are {low:.3g} to {high:.3g} pixels across.

It gives no objects. To get some, run a watershed or a multicut on the two maps. rulesight itself goes on with
superpixels, policies and rules, which are not in this file.

## Validation

The test tensors are a synthetic image and its maps. They show that the network runs as it was exported, and say nothing
of its accuracy on your images.
"""


def export(options: ExportOptions) -> Outcome:
    if options.out.suffix.lower() != ".zip":
        raise ConfigError(f"The export is a zip file, so give an --out that ends in .zip, not {options.out}.")
    if options.out.exists() and not (options.overwrite and options.out.is_file()):
        raise RunError(f"{options.out} exists. Give another --out, or add --overwrite.")
    model = read_model(RunFolder(options.run))
    if not isinstance(model.evidence, EvidenceNetwork):
        raise RunError(f"{options.run} has filters in place of a network. Train it without --evidence filters.")
    if model.config.nuclei:
        raise ConfigError(f"The network of {options.run} reads two stains on scales of their own, and has no export.")
    if options.rgb and (model.config.evidence != "ready" or model.config.colour):
        raise ConfigError(f"The network of {options.run} reads grey images only. Leave out --rgb.")
    network = PortableEvidence(model.evidence, model.config)
    with atomic_path(options.out) as temporary, ZipFile(temporary, "w", ZIP_DEFLATED) as package:
        for name, content in _package(network, model.config, 3 if options.rgb else 1).items():
            package.writestr(name, content)
    return Outcome(n_done=1, text=f"Model: {options.out}", scores={"model": str(options.out)})


def _test_image(sides: list[int], sizes: list[float], n_channels: int, *, inverted: bool) -> NDArray[np.float32]:
    """Give a lattice of round objects of the usual size (1, C, *sides)."""
    places = np.indices(sides, sparse=True)
    radii = np.sqrt(sum((at / size % 1.5 - 0.75) ** 2 for at, size in zip(places, sizes, strict=True)))
    light = 100 + 400 * ndimage.gaussian_filter(((radii < 0.5) != inverted).astype(float), 1)
    return np.random.default_rng(0).poisson(light, (1, n_channels, *sides)).astype(np.float32)


def _network_files(network: PortableEvidence, image: NDArray[np.float32]) -> dict[str, bytes]:
    scaled = torch.from_numpy(network.scaled(image, _EPS))
    files = {name: io.BytesIO() for name in ("input.npy", "output.npy", "weights.pt")}
    np.save(files["input.npy"], image)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch advises against TorchScript, but ilastik and deepImageJ read it.
        np.save(files["output.npy"], network(scaled).numpy())
        torch.jit.save(torch.jit.trace(network, scaled), files["weights.pt"])
    return {name: file.getvalue() for name, file in files.items()}


def _package(network: PortableEvidence, config: SegmentConfig, n_channels: int) -> dict[str, bytes]:
    (low, high), axes = config.diameter_px, "zyx"[-network.ndim :]
    sizes = [math.sqrt(low * high) * network.factors[-1] / each for each in network.factors]
    halos = [2 * math.ceil(size / 2) for size in sizes]  # Older readers refuse odd ones.
    least = [3 * halo for halo in halos]
    sides = [side * (2 if network.ndim == 2 else 1) for side in least]
    files = _network_files(network, _test_image(sides, sizes, n_channels, inverted=config.is_inverted))
    name = f"rulesight {config.objects} objects of {config.shape} shape"
    kind = "stacks" if network.ndim == 3 else "RGB images" if n_channels == 3 else "grey images"
    manual = _MANUAL.format(name=name, version=version("rulesight"), kind=kind, low=low, high=high)

    def source(name: str) -> dict[str, str]:
        return {"source": name, "sha256": hashlib.sha256(files[name]).hexdigest()}

    def leading(*names: str) -> list[dict[str, Any]]:
        return [{"type": "batch"}, {"type": "channel", "channel_names": list(names)}]

    scaling = dict(zip(("min_percentile", "max_percentile"), network.percentiles, strict=True))
    image = {
        "id": "image",
        "axes": leading(*(("red", "green", "blue") if n_channels == 3 else ("grey",)))
        + [{"type": "space", "id": a, "size": {"min": n, "step": 1}} for a, n in zip(axes, least, strict=True)],
        "test_tensor": source("input.npy"),
        "preprocessing": [{"id": "scale_range", "kwargs": {"axes": ["channel", *axes], "eps": _EPS, **scaling}}],
    }
    maps = {
        "id": "maps",
        "axes": leading("foreground", "boundary")
        + [
            {"type": "space", "id": axis, "size": {"tensor_id": "image", "axis_id": axis}, "halo": halo}
            for axis, halo in zip(axes, halos, strict=True)
        ],
        "test_tensor": source("output.npy"),
    }
    description = {
        "type": "model",
        "format_version": _FORMAT,
        "name": name,
        "description": f"Foreground and boundaries of objects that are {low:.3g} to {high:.3g} pixels across.",
        "authors": [{"name": "rulesight"}],
        "cite": [{"text": "Ronneberger, Fischer and Brox (2015), U-Net", "doi": "10.1007/978-3-319-24574-4_28"}],
        "license": "MIT",
        "documentation": "README.md",
        "tags": ["unet", "instance-segmentation", f"{network.ndim}d"],
        "inputs": [image],
        "outputs": [maps],
        "weights": {"torchscript": source("weights.pt") | {"pytorch_version": version("torch").split("+")[0]}},
    }
    # JSON is YAML too.
    return files | {"README.md": manual.encode(), "rdf.yaml": json.dumps(description, indent=2).encode()}

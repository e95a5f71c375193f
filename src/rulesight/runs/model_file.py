"""A run in one file: its weights, with run.json and config.toml among their metadata."""

from pathlib import Path

from rulesight.atomic import write_atomically
from rulesight.errors import RunError
from rulesight.runs.checksums import opened
from rulesight.runs.folder import CONFIG, INFO, RunFolder, is_model_file


def write_model_file(run: RunFolder, path: Path) -> None:
    import safetensors.torch  # It imports torch, which takes seconds.

    if path.exists() and not is_model_file(path):
        raise RunError(f"{path} exists, is no saved model, and is kept. Give the model another name.")
    with opened(run.finished_model(), "pt") as file:
        metadata = file.metadata() | {name: run.content(name).decode() for name in (INFO, CONFIG)}
    write_atomically(path, safetensors.torch.save(run.read_weights(), metadata=metadata))

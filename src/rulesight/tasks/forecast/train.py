"""Training, by the model that suits the data."""

from rulesight.errors import InputError
from rulesight.tasks.forecast.config import ForecastConfig
from rulesight.tasks.forecast.inputs import list_inputs
from rulesight.tasks.forecast.level5.store import is_store, require_level5
from rulesight.tasks.forecast.tables.train import train_on_tables
from rulesight.training import Engine


def train(config: ForecastConfig, engine: Engine) -> None:
    paths, val = list_inputs(config.data), list_inputs([config.val] if config.val else [])
    config = config.replace(model=config.model or ("baseline" if is_store(paths[0]) else "tracks"))
    config = config.replace(**dict(zip(("history", "future", "modes"), config.sizes, strict=True)))
    reads_tables = config.model == "tracks"
    for path in paths + val:
        if is_store(path) == reads_tables:
            kind = "tables" if reads_tables else "Level 5 stores"
            raise InputError(
                f"The model {config.model} learns from {kind}, and {path} is none. Leave it out, or change --model."
            )
    if reads_tables:
        train_on_tables(config, paths, val, engine)
    else:
        require_level5()
        from rulesight.tasks.forecast.level5.train import train_on_stores

        train_on_stores(config, paths, val, engine)

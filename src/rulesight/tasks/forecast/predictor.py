"""Loading a run of either kind of model."""

from typing import TYPE_CHECKING

from rulesight.runs.folder import RunFolder
from rulesight.runs.weights import restoring
from rulesight.tasks.forecast.baselines import Baselines
from rulesight.tasks.forecast.config import ForecastConfig
from rulesight.tasks.forecast.level5.store import require_level5
from rulesight.training.processes import pick_device

if TYPE_CHECKING:
    from rulesight.tasks.forecast.level5.predictor import RasterPredictor
    from rulesight.tasks.forecast.tables.predictor import TablePredictor


class ForecastPredictor:
    @staticmethod
    def load(folder: RunFolder, device: str = "auto") -> "TablePredictor | RasterPredictor":
        config, weights, chosen = folder.read_config(ForecastConfig), folder.read_weights(), pick_device(device)
        with restoring(folder.path):
            baselines = Baselines.from_weights(weights)
        if config.model == "tracks":
            from rulesight.tasks.forecast.retired import TELLING_WEIGHT, NeighbourModel
            from rulesight.tasks.forecast.tables.model import LeadingModel
            from rulesight.tasks.forecast.tables.predictor import TablePredictor

            with restoring(folder.path):
                network = (NeighbourModel if TELLING_WEIGHT in weights else LeadingModel)(config)
                network.load_state_dict({name: weights[name] for name in network.state_dict()})
            return TablePredictor(network.eval().to(chosen), baselines, config, folder)
        require_level5()
        from rulesight.tasks.forecast.level5.models import RasterModel
        from rulesight.tasks.forecast.level5.predictor import RasterPredictor

        with restoring(folder.path):
            model = RasterModel.from_weights(weights, config)
        return RasterPredictor(model.to(chosen), baselines, config, folder)

"""`segment pretrain`: the ready network, and then the policies and the rater on that network's graphs."""

import torch
from torch import nn

from rulesight.errors import RunError
from rulesight.runs.weights import load_arrays
from rulesight.tasks.segment.learn.networks.policies import Actor, ObjectPolicy, Rater
from rulesight.tasks.segment.learn.networks.ready import ReadyNetwork
from rulesight.tasks.segment.learn.pretraining.decisions import pretrain_decisions
from rulesight.tasks.segment.learn.pretraining.kinds import digest_of, read_kinds
from rulesight.tasks.segment.learn.pretraining.network import pretrain_network, settle
from rulesight.tasks.segment.model.weights import NETWORKS, read_ready
from rulesight.tasks.segment.settings import PolicySettings
from rulesight.tasks.segment.settings.pretraining import PretrainConfig
from rulesight.training import Engine


def pretrain(config: PretrainConfig, engine: Engine) -> None:
    torch.manual_seed(engine.seed_for("model"))
    network, actor = ReadyNetwork(config.network.widths), Actor(PolicySettings().width, PolicySettings().depth)
    rater, object_policy = Rater(), ObjectPolicy()
    start = read_ready(config.init) if config.init else None
    if start is not None:
        if start.widths != config.network.widths:
            widths = " ".join(map(str, start.widths))
            raise RunError(f"The network of {config.init} has other sizes. Give --network.widths {widths}.")
        for module, arrays in (network, start.network), (actor, start.policy), (rater, start.rater):
            load_arrays(module, arrays)
        if start.object_policy:
            load_arrays(object_policy, start.object_policy)
    with engine.status("Reading the labelled kinds"):
        kinds = read_kinds(config.kinds)
    engine.start(config, (start.digest if start else "random weights") + (digest_of(kinds) if kinds else ""))
    model = (
        nn.ModuleDict(dict(zip(NETWORKS, (network, actor, rater, object_policy), strict=True))).to(engine.device).eval()
    )
    if config.network.steps:
        pretrain_network(network, kinds, config, engine)
    if start and not config.network.steps:
        ranges = torch.from_numpy(start.ranges)
    else:
        ranges = settle(network, kinds, config, engine)
    if config.policy.steps:
        pretrain_decisions(network, actor, rater, object_policy, kinds, config, engine)
    # Half precision halves the file, and changes no outline.
    weights = {name: each.half() if each.ndim == 4 else each for name, each in model.state_dict().items()}
    engine.save_model(weights | {"ranges": ranges})

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributions import Normal, SigmoidTransform, TransformedDistribution

from rulesight.rl.entropy import SigmoidNormal


@given(st.floats(-5, 5), st.floats(0.01, 5), st.floats(-8, 8))
def test_density_and_entropy_agree_with_torch(mean, spread, logit):
    mean, spread, logit = torch.tensor([mean, spread, logit], dtype=torch.float64)
    ours, normal = SigmoidNormal(mean, spread), Normal(mean, spread)
    squashed = TransformedDistribution(normal, SigmoidTransform())
    torch.testing.assert_close(ours.log_density(logit), squashed.log_prob(logit.sigmoid()))
    torch.testing.assert_close(ours.entropy(), normal.entropy())

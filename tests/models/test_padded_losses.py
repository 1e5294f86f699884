import pytest
import torch

from evalgen.features.arrays import MISSING, Encoded
from evalgen.models.network import Batch, list_losses


@pytest.mark.parametrize("loss", ["cross_entropy", "squared", "list_squared"])
def test_padding_adds_nothing_to_a_loss(loss):
    def loss_of(slots):
        codes = torch.tensor([[[5], [6], [MISSING]]])[:, :slots]
        clicks, predicted = torch.tensor([[[1.0, 0.0, 0.0]], [[0.4, 0.2, 0.9]]])[..., :slots]
        batch = Batch(
            Encoded(item_codes=codes), clicks[..., None], torch.tensor([-1]), torch.tensor([0])
        )
        return list_losses(predicted, batch, loss).item()

    assert loss_of(3) == loss_of(2) > 0

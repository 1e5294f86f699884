"""The optimiser on id tables that are large enough for sparse gradients."""

from copy import deepcopy

import torch

from evalgen.models.layers import SPARSE_FROM, IdEmbedding
from evalgen.models.network import Learning
from evalgen.training.optimiser import Optimiser

BATCHES = torch.randint(40, (8, 30), generator=torch.Generator().manual_seed(0))


def loss(table, ids):
    return (table(ids) - ids[:, None] / 40).square().mean()


def test_rows_move_as_under_torchs_sparse_adam():
    ours = IdEmbedding(SPARSE_FROM, 2)
    theirs, untouched = deepcopy(ours), ours.weight[40:].clone()
    optimiser = Optimiser(ours, Learning(0.01, prior=0))
    reference = torch.optim.SparseAdam(theirs.parameters(), 0.01)
    for ids in BATCHES:
        optimiser.step(loss(ours, ids))
        loss(theirs, ids).backward()
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours.weight, theirs.weight)
    assert ours.weight[40:].equal(untouched)


def test_a_restored_optimiser_goes_on_as_if_unbroken():
    unbroken = IdEmbedding(SPARSE_FROM, 2)
    first = Optimiser(unbroken, Learning(0.01), examples=100)
    for ids in BATCHES[:4]:
        first.step(loss(unbroken, ids))
    resumed = deepcopy(unbroken)
    second = Optimiser(resumed, Learning(0.01), examples=100)
    second.restore(first.state())
    for ids in BATCHES[4:]:
        first.step(loss(unbroken, ids))
        second.step(loss(resumed, ids))
    assert resumed.weight.equal(unbroken.weight)

"""Simulated lists as the warehouse holds them once the service has logged them."""

from datetime import timedelta

import numpy as np
import polars as pl

from evalgen.features.arrays import Array
from evalgen.simulation import World
from evalgen.simulation.logs import START, offered_rows, shown_rows
from evalgen.simulation.world import Requests


def logged(
    world: World, requests: Requests, order: Array, day: int, rng: np.random.Generator
) -> pl.DataFrame:
    """As the warehouse holds what the service logged."""
    return shown_rows(world, requests, order).with_columns(
        click=world.browse(requests, order, rng)[0].ravel(),
        incoming_position=order.ravel() + 1,
        list_id=pl.format(f"{day}-{{}}", pl.int_range(pl.len()) // order.shape[1]),
        timestamp=START + timedelta(day),
    )


def with_unshown(world: World, requests: Requests, order: Array) -> pl.DataFrame:
    visit, place = np.indices(requests.items.shape)
    position = np.zeros_like(place)
    np.put_along_axis(position, order, requests.positions, axis=1)
    rows = offered_rows(world, requests).with_columns(
        list_id=visit.ravel(),
        incoming_position=place.ravel() + 1,
        position=pl.Series(position.ravel()).replace(0, None),
        click=False,
    )
    return rows.sort("list_id", "position", "incoming_position", nulls_last=True)

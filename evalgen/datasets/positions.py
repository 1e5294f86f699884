"""Click rates by position: the baseline that a model must beat, and where its training starts."""

from evalgen.features.arrays import Array

PRIOR_IMPRESSIONS = 5


def overall_rate(clicks: Array, impressions: Array) -> float:
    """By Laplace's rule, so that it is never 0 or 1."""
    return float((clicks.sum() + 1) / (impressions.sum() + 2))


def position_rates(clicks: Array, impressions: Array) -> Array:
    """From each position's totals. A rarely shown position is drawn towards the overall rate."""
    prior_clicks = PRIOR_IMPRESSIONS * overall_rate(clicks, impressions)
    rates: Array = (clicks + prior_clicks) / (impressions + PRIOR_IMPRESSIONS)
    return rates

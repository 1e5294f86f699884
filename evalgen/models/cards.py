"""All that is needed to build each kind of model, before its weights are loaded."""

from evalgen.models.data_info import DataInfo
from evalgen.models.saving import Card
from evalgen.ranking.search import Search
from evalgen.settings.training import EvaluatorSettings, GeneratorSettings


class EvaluatorCard(Card):
    data_info: DataInfo
    settings: EvaluatorSettings


class GeneratorCard(Card):
    data_info: DataInfo
    settings: GeneratorSettings
    row_dim: int
    """The size of a candidate's rows in the evaluator, over all members."""
    relations: int
    search: Search | None = None
    """Chosen once the policy is trained."""

"""What `erase` reaches, and what it says of the rest."""

import polars as pl

from evalgen.settings import Settings
from evalgen.training.frames import train_on_frame
from tests.logs.samples import clean_frame


def test_erase_names_the_models_that_still_know_the_user(shop, evalgen):
    settings = Settings.model_validate({"training": {"evaluator": {"name": "mlp", "members": 1}}})
    log = pl.concat(clean_frame().with_columns(pl.col("list_id") + copy) for copy in "abcdef")
    evaluator = train_on_frame(log, settings)
    evaluator.save(shop.root / "state/evaluators/a/model")
    (release := shop.root / "state/releases/b").mkdir(parents=True)
    (release / "encoder.json").write_text(evaluator.encoder.model_dump_json(), encoding="utf-8")
    said = evalgen("erase", "u1", "--project", shop.root)[2]
    assert "state/evaluators/a/model" in said and "state/releases/b" in said
    assert "trained models" not in evalgen("erase", "i3", "--project", shop.root)[2]

"""What `erase` reaches, and what it says of the rest."""

import shutil

import polars as pl

from evalgen.features.facts import write_facts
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
    packed = shutil.copytree(release, shop.root / "state/mlflow/copy/b").with_name("facts")
    packed.mkdir()
    write_facts(packed / "users.sqlite", {"town": "category"}, [("7", 0, 1, "York")])
    said = evalgen("erase", "7.0", "--project", shop.root)[2]
    assert "state/mlflow/copy/b" in said and "state/releases/b" not in said


def test_erase_names_a_model_that_has_only_counted_the_user(shop, evalgen):
    rare = pl.when(pl.col("list_id") == pl.first("list_id")).then(pl.lit("rare"))
    log = clean_frame().with_columns(user_id=rare.otherwise("user_id"))
    settings = Settings.model_validate({"training": {"evaluator": {"members": 1, "epochs": 1}}})
    evaluator = train_on_frame(log, settings)
    evaluator.save(shop.root / "state/evaluators/a/model")
    assert "rare" not in evaluator.encoder.context.coded[0].vocabulary
    assert "state/evaluators/a/model" in evalgen("erase", "rare", "--project", shop.root)[2]
    assert "trained models" not in evalgen("erase", "nobody", "--project", shop.root)[2]


def test_erasing_reaches_a_table_of_users(shop):
    shop.configure('[logs]\nusers = ["users.csv"]\n[features.context]\ntown = "category"')
    shop.drop("users.csv", "id,town\nu1,Leeds\nu2,York\n")
    with shop.ingest().open() as warehouse:
        warehouse.erase(["u1"])
    [copy] = shop.root.glob("state/warehouse/copies/*")
    assert pl.read_parquet(copy).select("c0", "c1").rows() == [("u2", "York")]


def test_erase_names_the_models_of_which_it_cannot_tell(shop, evalgen):
    wide = {"name": "wide", "members": 1, "epochs": 1}
    hashing = train_on_frame(clean_frame(), Settings(training={"evaluator": wide}))
    hashing.save(shop.root / "state/evaluators/a/model")
    (damaged := shop.root / "state/releases/b").mkdir(parents=True)
    (damaged / "encoder.json").touch()
    said = evalgen("erase", "rare", "--project", shop.root)[2]
    assert "state/evaluators/a/model" in said and "state/releases/b" in said

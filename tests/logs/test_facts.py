"""What a dated table gives each list."""

from tests.logs.samples import FEATURES, csv_of


def test_each_list_gets_its_days_values_and_none_from_later(shop):
    shop.configure(FEATURES + '[logs]\nitems = ["items/*"]')
    lists = [f"r{day},2026-03-0{day} 12:00,1,a,1" for day in range(1, 6)]
    shop.drop("log.csv", csv_of(lists, "list_id,timestamp,position,item_id,click"))
    for day, price in ((5, 50), (2, 20), (3, 30)):
        shop.drop(f"items/{day}.csv", f"item_id,timestamp,price\na,2026-03-0{day},{price}\n")
        shop.ingest()
    assert shop.rows["price"].to_list() == [None, 20, 30, 30, 50]
    shop.drop("items/undated.csv", "item_id,price,category\na,10,toys\n")
    assert shop.ingest().rows["price"].to_list() == [10, 20, 30, 30, 50]
    assert shop.rows["category"].to_list() == ["toys"] * 5

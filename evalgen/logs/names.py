"""What logs call their columns."""

import re
import unicodedata

from evalgen.settings.logs import LogColumn

_words = str.split
_USUAL: dict[LogColumn, str] = {
    "list_id": "list_id request_id ranking_id slate_id search_id srch_id serp_id req_id "
    "recommendation_id page_view_id impression_id query_id qid ranking request slate list",
    "position": "position positions rank ranks pos slot item_position item_rank display_position "
    "display_rank result_position slot_index",
    "item_id": "item_id item_ids product_id product_ids sku doc_id document_id article_id "
    "content_id video_id movie_id listing_id prop_id news_id ad_id "
    "items_id item items product products",
    "click": "click clicked clicks is_click is_clicked was_clicked has_click click_bool "
    "click_flag click_count num_clicks label labels",
    "clicked_item": "clicked_item clicked_item_id clicked_items clicked_item_ids clicked_id "
    "clicked_ids clicked_product_id clicked_product clicked_sku click_item_id",
    "timestamp": "timestamp ts event_time event_timestamp event_ts request_time impression_time "
    "shown_at served_at date_time timestamp_ms time event_date date created_at "
    "dt ds",
    "user_id": "user_id uid customer_id visitor_id member_id client_id user visitor customer",
    "session_id": "session_id visit_id",
    "experiment": "experiment experiment_id experiment_name exp_id ab_test ab_test_id test_id "
    "test_name exp test",
    "arm": "arm variant variant_id variant_name variation experiment_arm experiment_variant "
    "experiment_group ab_group ab_variant test_group treatment",
    "incoming_position": "incoming_position incoming_positions incoming_rank upstream_position "
    "upstream_rank",
    "surface": "surface",
}
USUAL_NAMES = {column: names.split() for column, names in _USUAL.items()}
"""The names that `init` recognises, best first."""

FILE_DATE = "(date in the file's name)"
_TABLE_TIMES = (
    "valid_from valid_since effective_from effective_date effective_at dbt_valid_from as_of "
    "as_of_date snapshot_date snapshot_time snapshot_at snapshot_ts snapshot export_date "
    "exported_at partition_date dt ds date day updated_at updated update_time last_updated "
    "modified_at last_modified changed_at ts event_time"
)
TABLE_TIMES = [*_TABLE_TIMES.split(), FILE_DATE]
"""What dates a row in a table of items or users, best first."""

# What exports of orders call their columns, best first.
ORDER_IDS = _words(
    "order_id transaction_id purchase_id order_number order_no invoice_id invoice_no booking_id"
)
ORDER_LINES = _words("order_item_id order_line_id line_item_id line_id line_number line variant_id")
ORDER_TIMES = _words(
    "ordered_at order_time order_timestamp purchased_at purchase_time event_time created_at "
    "refunded_at returned_at added_at order_date purchase_date invoice_date date"
)
AMOUNTS = _words("revenue item_revenue line_total line_amount item_total amount net_sales total")
PRICES = _words("unit_price item_price lineitem_price price")
QUANTITIES = _words("quantity qty lineitem_quantity units")


def plain(name: str) -> str:
    """A name without letter case, spacing or punctuation: `List Id` and `list_id` are one."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name

"""Logs of events: Metarank's, and those that our own service writes."""

import json
from typing import Literal

from evalgen.logs import sql
from evalgen.logs.formats.source import check_width
from evalgen.logs.names import plain
from evalgen.logs.parsing.layouts import TOO_LONG
from evalgen.logs.parsing.outcomes import for_each
from evalgen.logs.parsing.schema import COLUMN_TYPES, Schema
from evalgen.logs.parsing.skips import NO_ITEMS
from evalgen.logs.parsing.table import Projection, RawColumn, RawTable
from evalgen.schema.columns import MAX_SLOTS

Dialect = Literal["metarank", "served"]

_METARANK_EVENTS = ("item", "metadata", "user", "ranking", "interaction")
_KEYS: dict[Dialect, str] = {
    "metarank": "event id timestamp user session item ranking type fields items",
    "served": "event list_id timestamp user_id session_id item_id release experiment arm traffic "
    "context candidates shown surface positions eligible filled trial trial_arm "
    "outcome value event_id receipt",
}
_ITEMS = '[{"id": "JSON", "relevancy": "JSON", "fields": [{"name": "VARCHAR", "value": "JSON"}]}]'
_ITEM_FIELDS = """if(json_text(entry.relevancy) IS NULL, entry.fields,
    list_append(entry.fields, {name: 'relevancy', value: entry.relevancy}))"""
"""Metarank keeps the upstream score beside an item's fields."""


def dialect_of(table: RawTable) -> Dialect | None:
    header = table.copy.header
    if "event" not in header or "position" in header:
        return None
    events = set(table.sample(f"c{header.index('event')}::VARCHAR"))
    if "list_id" in header or events == {"outcome"}:
        return "served" if events <= {"served", "feedback", "outcome"} else None
    is_metarank = events.intersection(_METARANK_EVENTS) and {"items", "item", "fields"} & {*header}
    return "metarank" if is_metarank else None


def events_of(table: RawTable, dialect: Dialect) -> str:
    """The file with every key of its dialect as a column of text."""
    own = dict(table.own)
    columns = (
        f"{own.get(key, RawColumn('NULL')).text} AS {sql.name(key)}"
        for key in _KEYS[dialect].split()
    )
    return f"(SELECT _line, _fault, {', '.join(columns)} FROM {table.copy.rows})"


def event_projections(table: RawTable, schema: Schema, dialect: Dialect) -> list[Projection]:
    events = events_of(table, dialect)
    if dialect == "metarank":
        return _metarank(events, schema)
    return _served(events, schema) + [_served_outcomes(events)] * ("outcome" in table.copy.header)


def event_fields(table: RawTable, dialect: Dialect) -> dict[str, str]:
    """The name of every feature in the file, as `context` or `item`."""
    events = events_of(table, dialect)
    fields = {
        "metarank": f"""
            SELECT unnest(read_fields(fields)).name, event IN ('item', 'metadata')
            FROM {events} WHERE event <> 'interaction'
            UNION ALL SELECT unnest({_ITEM_FIELDS}).name, true
            FROM (SELECT unnest(try(from_json(items, '{_ITEMS}'))) AS entry FROM {events})""",
        "served": f"""
            SELECT unnest(try(json_keys(context))), false FROM {events}
            UNION ALL SELECT unnest(flatten(try(json_keys(candidates, '$[*]')))), true
            FROM {events}""",
    }[dialect]
    found = table.db.execute(f"""
        SELECT name, bool_or(of_item) FROM ({fields}) fields(name, of_item)
        WHERE name IS NOT NULL GROUP BY name ORDER BY name""").fetchall()
    check_width(len(found))
    return {name: "item" if of_item else "context" for name, of_item in found}


def _texts(**expressions: str) -> dict[str, RawColumn]:
    return {column: RawColumn(expression) for column, expression in expressions.items()}


def _slots(lists: str) -> str:
    """One row for each of a list's `shown`, or a single one if the list has a `fault`."""
    return f"""(
        SELECT * EXCLUDE (shown), unnest(kept) AS entry, generate_subscripts(kept, 1) AS slot
        FROM (SELECT *, CASE WHEN fault IS NULL THEN shown ELSE [NULL] END AS kept FROM (
            SELECT *, CASE WHEN problem IS NOT NULL THEN problem
                WHEN shown IS NULL THEN 'the event has no list of items'
                WHEN len(shown) > {MAX_SLOTS} THEN {sql.text(TOO_LONG)} END AS fault
            FROM ({lists}))))"""


def _position(slot: str = "slot") -> dict[str, RawColumn]:
    return {"position": RawColumn(f"CASE WHEN fault IS NULL THEN {slot} END", "BIGINT")}


def _metarank(events: str, schema: Schema) -> list[Projection]:
    def fields(of: str, *names: str) -> dict[str, RawColumn]:
        return {name: RawColumn(f"field_value({of}, {sql.text(name)})") for name in names}

    def about(*types: str) -> str:
        own = f"WHERE event IN {types} AND _fault IS NULL"
        return f"(SELECT *, read_fields(fields) AS own FROM {events} {own})"

    rankings = f"""
        SELECT _line, coalesce(ranking, id) AS id, timestamp, "user", session,
            read_fields(fields) AS own, try(from_json(items, '{_ITEMS}')) AS shown,
            coalesce(_fault, CASE WHEN event = 'ranking' AND items = '[]' THEN '{NO_ITEMS}'
                WHEN event IS DISTINCT FROM 'ranking'
                THEN 'the event is not one of {", ".join(_METARANK_EVENTS)}' END) AS problem
        FROM {events}
        WHERE _fault IS NOT NULL OR event = 'ranking'
            OR coalesce(event, '') NOT IN {_METARANK_EVENTS}"""
    shown = _texts(
        list_id="id", item_id="json_text(entry.id)", timestamp="timestamp", user_id='"user"'
    )
    shown |= _position() | fields("own", "experiment", "arm", *schema.context)
    shown |= fields("item_fields", *schema.item)
    optional = fields("entry.fields", "incoming_position") | fields("own", "surface")
    optional |= fields("own", "session_id")
    shown |= {stored: optional[name] for name, stored in schema.optional.items()}
    as_field = shown.get("_session", RawColumn("NULL"))
    shown |= _texts(_session=f"coalesce(session, {as_field.sql})")
    clicks = _texts(list_id="ranking", item_id="item", click="'1'")
    item = _texts(item_id="item", timestamp="timestamp") | fields("own", *schema.item)
    user = _texts(user_id='"user"', timestamp="timestamp") | fields("own", *schema.context)
    in_lists = f"(FROM {about('interaction')} WHERE type = 'click')"
    slots = f"(SELECT *, {_ITEM_FIELDS} AS item_fields FROM {_slots(rankings)})"
    return [
        Projection("logged", slots, shown, "fault"),
        Projection("clicks", in_lists, clicks),
        Projection("item_facts", about("item", "metadata"), item),
        Projection("user_facts", about("user"), user),
        *([_interactions(about("interaction"), schema)] if schema.outcomes else []),
    ]


def _interactions(rows: str, schema: Schema) -> Projection:
    """An interaction is an event of each outcome that its type or one of its fields names."""
    own = "field_value(own, _outcome)"
    columns = _texts(list_id="ranking", item_id="item", user_id='"user"', session_id="session")
    columns |= _texts(timestamp="timestamp", is_timed="'1'", event_id="id", outcome="_outcome")
    columns |= _texts(value=f"coalesce({own}, field_value(own, 'value'), '1')")
    source = for_each(rows, [*schema.outcomes], f"type = _outcome OR {own} IS NOT NULL")
    return Projection("events", source, columns)


def _served_outcomes(events: str) -> Projection:
    """Undeclared ones too, which are only counted."""
    names = ("list_id", "item_id", "user_id", "session_id", "outcome")
    columns = {name: RawColumn(name) for name in names} | {
        "event_id": RawColumn("coalesce(event_id, receipt)"),
        "value": RawColumn("try_cast(value AS DOUBLE)", "DOUBLE"),
        "timestamp": RawColumn("plain_time(timestamp)", "TIMESTAMP"),
        "is_timed": RawColumn("true", "BOOLEAN"),
    }
    own = "_fault IS NULL AND event = 'outcome' AND outcome IS NOT NULL"
    return Projection("events", f"(FROM {events} WHERE {own})", columns)


def served_candidates(events: str, schema: Schema) -> Projection:
    """Every eligible candidate of some served events, whether it was shown or not."""
    source = f"""(
        SELECT * EXCLUDE (shown), unnest(shown) AS entry, generate_subscripts(shown, 1) AS slot
        FROM ({_served_lists(events, schema, "offered")}))"""
    columns = (
        _candidate(schema) | _texts(list_id="list_id") | {"_incoming": RawColumn("slot", "BIGINT")}
    )
    return Projection("logged", source, columns | {"position": RawColumn("NULL", "BIGINT")})


def _served(events: str, schema: Schema) -> list[Projection]:
    shown = _keys("own", schema.context) | _candidate(schema)
    for name in (name for name in schema.context if plain(name) == "surface"):
        sent = shown[name]
        shown[name] = RawColumn(
            f"coalesce({sent.sql}, try_cast(surface AS {sent.type}))", sent.type
        )
    shown |= _texts(list_id="list_id", user_id="user_id", _session="session_id")
    # The arms of a declared test have their own orders, which says nothing of a trial's release.
    shown |= _texts(
        experiment="coalesce(experiment, trial)", arm="if(experiment IS NULL, trial_arm, arm)"
    )
    shown |= _texts(_release='"release"', _traffic="coalesce(traffic, 'ranked')")
    shown |= _texts(_surface="surface") | _position("if(positions IS NULL, slot, slots[slot])")
    shown |= {
        "timestamp": RawColumn("time", "TIMESTAMP"),
        "_incoming": RawColumn("list_position(offered, indices[slot])", "BIGINT"),
        "_place": RawColumn("list_position(offered, indices[slot]) - 1", "BIGINT"),
        "_offered": RawColumn("len(offered)", "BIGINT"),
    }
    clicks = _texts(list_id="list_id", item_id="item_id", click="'1'")
    clicks |= {"_time": RawColumn("plain_time(timestamp)", "TIMESTAMP")}
    feedback = "_fault IS NULL AND event = 'feedback' AND list_id || item_id NOT NULL"
    return [
        Projection("logged", _slots(_served_lists(events, schema, "chosen")), shown, "fault"),
        Projection("clicks", f"(FROM {events} WHERE {feedback})", clicks),
    ]


def _served_lists(events: str, schema: Schema, indices: Literal["chosen", "offered"]) -> str:
    """Each served list, with the candidates that were `chosen` or `offered` as its `shown`."""
    context, item = _record(schema.context), _record({"item_id": "id"} | schema.item)
    filled = json.dumps(dict.fromkeys(schema.item or ["_"], "INT[]"))
    # A torn line was never acknowledged, so nothing is lost with it.
    return f"""
        SELECT * EXCLUDE (sent), {indices} AS indices,
            if(len(slots) <> len(chosen), 'positions and shown differ in length', NULL) AS problem,
            list_select(sent, list_transform({indices}, lambda n: coalesce(n + 1, 0))) AS shown
        FROM (SELECT *, coalesce(try_cast(eligible AS INT[]), range(len(sent))) AS offered FROM (
            SELECT * EXCLUDE (candidates, shown, context, timestamp, filled),
                plain_time(timestamp) AS time,
                try(from_json(context, {sql.text(context)})) AS own,
                try(from_json(candidates, {sql.text(f"[{item}]")})) AS sent,
                try(from_json(filled, {sql.text(filled)})) AS filled,
                try_cast(shown AS INT[]) AS chosen, try_cast(positions AS BIGINT[]) AS slots
            FROM {events} WHERE _fault IS NULL AND event = 'served'))"""


def _candidate(schema: Schema) -> dict[str, RawColumn]:
    filled = ", ".join(
        f"if(list_contains(struct_extract_at(filled, {n}), indices[slot]), {sql.text(name)}, NULL)"
        for n, name in enumerate(schema.item, 1)
    )
    columns = _keys("entry", {"item_id": "id"} | schema.item)
    return columns | {
        "_filled": RawColumn(f"if(filled IS NULL, NULL, [{filled}]::VARCHAR[])", "VARCHAR[]")
    }


def _is_number(kind: str) -> bool:
    return COLUMN_TYPES[kind].parsed == "DOUBLE"


def _record(kinds: dict[str, str]) -> str:
    types = {name: "DOUBLE" if _is_number(kind) else "JSON" for name, kind in kinds.items()}
    return json.dumps(types or {"_": "JSON"})  # DuckDB has no empty struct


def _keys(record: str, kinds: dict[str, str]) -> dict[str, RawColumn]:
    """The service writes JSON's own numbers, which leave no notation to work out."""
    values = {name: f"struct_extract_at({record}, {n})" for n, name in enumerate(kinds, 1)}
    return {
        name: RawColumn(value, "DOUBLE")
        if _is_number(kinds[name])
        else RawColumn(f"json_text({value})")
        for name, value in values.items()
    }

-- Strict readings of text. Each gives NULL for what it cannot read; DuckDB's own casts would
-- round, drop a time zone or take 03/04/26 for the year 3.

-- A JSON value as a CSV cell would hold it.
CREATE TEMP MACRO json_text(j) AS json_extract_string(j, '$');

CREATE TEMP MACRO float_text(x) AS CASE
    WHEN x = trunc(x) AND abs(x) < 1e30 THEN x::HUGEINT::VARCHAR
    WHEN NOT isnan(x::DOUBLE) THEN x::VARCHAR END;

-- The one spelling of an id and of a category, as schema/spelling.py has it.
CREATE TEMP MACRO spelled(x) AS CASE
    WHEN contains(x, '.0') THEN regexp_replace(x, '^(?:(-?[1-9]\d*)|-?(0))\.0+$', '\1\2')
    WHEN x IN ('True', 'TRUE', 'False', 'FALSE') THEN lower(x)
    ELSE x END;

CREATE TEMP MACRO spelled_category(x) AS CASE
    WHEN x >= ':' OR NOT (contains(x, '.') OR contains(x, '-') OR contains(x, '+')) THEN spelled(x)
    WHEN regexp_full_match(x, '-?(0\.0000\d{1,40}|[1-9](\.\d+)?[eE][-+]\d\d?)')
        THEN float_text(try_cast(x AS DOUBLE))
    WHEN regexp_full_match(x, '-?(0|[1-9]\d*)\.\d*[1-9]0+') THEN rtrim(x, '0')
    ELSE spelled(x) END;

-- Who saw a list: its user, else its session, else NULL. The two kinds of id may be alike.
CREATE TEMP MACRO visitor_of(user_id, session_id) AS coalesce(user_id, 'session ' || session_id);

-- Of a number or a time: nothing, a dash, a word for nothing, or a spreadsheet's error value.
CREATE TEMP MACRO is_missing(x) AS x IS NULL OR regexp_full_match(x,
    '(?i)\s*([\p{Pd}−]*|[.?]|n/?a|n\.a\.|<na>|nan|nat|null|none|\\N'
    || '|#(n/?[abdv]|\S+[!?]|#+|getting_data)|err:\d+)\s*');

-- Several values in one cell: a JSON, Python or PostgreSQL array, or delimited text.
CREATE TEMP MACRO is_array(x) AS
    (starts_with(x, '[') AND ends_with(x, ']')) OR (starts_with(x, '{') AND ends_with(x, '}'));

CREATE TEMP MACRO read_list(x, separator) AS CASE
    WHEN x = '' THEN NULL
    WHEN NOT is_array(x) THEN list_transform(string_split(x, separator), lambda v: trim(v))
    WHEN starts_with(x, '[') AND json_valid(x)
        THEN list_transform(json_extract(x, '$[*]'), lambda v: json_text(v))
    ELSE try_cast('[' || x[2:-2] || ']' AS VARCHAR[]) END;

CREATE TEMP MACRO read_vector(x) AS CASE
    WHEN starts_with(x, '[') AND contains(x, ',') THEN try_cast(x AS DOUBLE[])
    WHEN x = '[]' THEN []
    WHEN NOT is_missing(x)
        THEN try_cast(regexp_split_to_array(trim(x, '[]{}() '), '[\s,;|]+') AS DOUBLE[]) END;

-- Numbers.
CREATE TEMP MACRO bare_number(x) AS
    translate(regexp_replace(x, '[\s\p{Zs}\p{Sc}''’]', '', 'g'),
        '−－．，０１２３４５６７８９', '--.,0123456789');

CREATE TEMP MACRO fits_decimal_comma(x) AS
    regexp_full_match(x, '[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d+)?([eE][-+]?\d+)?');

CREATE TEMP MACRO fits_decimal_point(x) AS
    regexp_full_match(x, '[-+]?([1-9]\d{0,2}(,\d\d)*(,\d{3})+|\d*)(\.\d+)?([eE][-+]?\d+)?');

-- A cast that fails is slow, so words are tried as truth values first.
CREATE TEMP MACRO plain_number(x) AS CASE
    WHEN x >= 'A' THEN coalesce(try_cast(x AS BOOLEAN)::DOUBLE, try_cast(x AS DOUBLE))
    ELSE try_cast(x AS DOUBLE) END;

CREATE TEMP MACRO point_number(x) AS coalesce(
    plain_number(x),
    CASE WHEN fits_decimal_point(bare_number(x))
        THEN try_cast(replace(bare_number(x), ',', '') AS DOUBLE) END);

CREATE TEMP MACRO comma_number(x) AS CASE
    WHEN fits_decimal_comma(bare_number(x))
        THEN try_cast(translate(bare_number(x), ',.', '.') AS DOUBLE)
    ELSE point_number(x) END;

-- Times. The size of a Unix time tells its unit, from seconds to nanoseconds.
CREATE TEMP MACRO unix_time(n) AS CASE WHEN n BETWEEN 0 AND 7e18 THEN make_timestamp((n * CASE
    WHEN n < 1e11 THEN 1e6 WHEN n < 1e14 THEN 1e3 WHEN n < 1e17 THEN 1 ELSE 1e-3 END)::BIGINT) END;

CREATE TEMP MACRO in_utc(t) AS try(make_timestamp(epoch_us(t::TIMESTAMPTZ)));

CREATE TEMP MACRO clock_pattern() AS
    '(?i)(?:T|\bat |\b)(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?[\s\p{Zs}]*(?:([AP])\.?M\.?)?'
    || '\s*(?:Z|UTC|GMT)?(?:([-+])(\d\d?):?(\d\d)?)?';

CREATE TEMP MACRO clock_seconds(c) AS CASE
    WHEN c.h = '' THEN 0
    WHEN c.h::INT < 24 AND c.m::INT < 60 THEN
        3600 * CASE upper(c.half) WHEN '' THEN c.h::INT WHEN 'A' THEN c.h::INT % 12
            ELSE c.h::INT % 12 + 12 END
        + 60 * c.m::INT + ('0' || replace(c.s, ',', '.'))::DOUBLE
        - (c.sign || '1')::INT * (3600 * ('0' || c.zh)::INT + 60 * ('0' || c.zm)::INT) END;

-- The date of a timestamp as bare words: "Sun, March 1st, 2026 08:00" gives "March 1 2026".
-- A zone's name after an offset, as Java writes it, adds nothing.
CREATE TEMP MACRO date_words(x) AS trim(regexp_replace(regexp_replace(
    regexp_replace(regexp_replace(x, '(Z|[-+]\d\d:?\d\d)\[[\w/+:-]+\]$', '\1'),
        clock_pattern(), ' '),
    '(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(\d)(?:st|nd|rd|th)\b|(sep)t\b', '\1\2', 'g'),
    '[-/.,年月日\s]+', ' ', 'g'));

CREATE TEMP MACRO spelled_time(x, date_formats) AS list_transform(
    [regexp_extract(x, clock_pattern(), ['h', 'm', 's', 'half', 'sign', 'zh', 'zm'])],
    lambda c: try_strptime(date_words(x), date_formats)
        + to_microseconds((1e6 * clock_seconds(c))::BIGINT))[1];

CREATE TEMP MACRO is_plain_time(x) AS regexp_full_match(x,
    '\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|\+00:00| UTC)?|\d{10}(?:\d{3}|\.\d+)?');

CREATE TEMP MACRO plain_time(x) AS CASE
    WHEN contains(x, ':') THEN try_cast(x AS TIMESTAMP) ELSE unix_time(try_cast(x AS DOUBLE)) END;

CREATE TEMP MACRO read_time(x, date_formats) AS CASE
    WHEN is_plain_time(x) THEN plain_time(x)
    WHEN regexp_full_match(x, '20\d{6}(?:T?\d{6}Z?)?')
        THEN try_strptime(rpad(translate(x, 'TZ', ''), 14, '0'), '%Y%m%d%H%M%S')
    ELSE coalesce(unix_time(try_cast(x AS DOUBLE)), spelled_time(x, date_formats)) END;

-- Metarank keeps features as [{"name": ..., "value": ...}].
CREATE TEMP MACRO read_fields(j) AS try(from_json(j, '[{"name": "VARCHAR", "value": "JSON"}]'));

CREATE TEMP MACRO field_value(fields, wanted) AS
    json_text(list_filter(fields, lambda f: lower(trim(f.name)) = lower(wanted))[1].value);

-- What is derived from the copies, besides the tables whose columns depend on the settings.

CREATE TABLE meta (
    format INTEGER,
    derived_from VARCHAR,
    version VARCHAR,            -- NULL until someone asks for it
    items_known_below INTEGER,  -- first_shown is right for the files below this id
    saves INTEGER,              -- of index.json
    credited_within DOUBLE      -- the attribution_days of `credits`; NULL while that is out of date
);

-- The files that have been tried under the present settings.
CREATE TABLE tried (_file INTEGER, refusal VARCHAR, damaged BOOLEAN);

-- Every list id that has been logged. The rows of a 'plain' list are in `logged` as they stand,
-- those of a 'merged' list are in `merged`, and a 'broken' list is in quarantine. A list
-- of which only unshown candidates are logged has length 0.
CREATE TABLE ledger (
    list_id VARCHAR,
    timestamp TIMESTAMP,
    user_id VARCHAR,
    visitor VARCHAR,         -- the user, else the session, as the macro visitor_of names it
    experiment VARCHAR,
    arm VARCHAR,
    length BIGINT,
    clicks BIGINT,
    stray_clicks BIGINT DEFAULT 0,  -- logged apart, and on nothing that it showed
    release VARCHAR,
    traffic VARCHAR,
    state VARCHAR,
    clicks_apart BOOLEAN,    -- none of its rows says whether it was clicked
    needs_feedback BOOLEAN,  -- only the service logged it
    waiting BOOLEAN,
    drawn_alone_in VARCHAR,  -- the test that the service put it in without knowing its visitor
    first_file INTEGER
);

CREATE TABLE faults (
    list_id VARCHAR, _file INTEGER, _line BIGINT, reason VARCHAR, across_files BOOLEAN
);

-- How many rows of each file are neither loaded nor broken, such as clicks that name no list.
CREATE TABLE skipped (_file INTEGER, reason VARCHAR, count BIGINT);

-- The slots that clicks logged apart have gone to.
CREATE TABLE clicked (list_id VARCHAR, position BIGINT, click BOOLEAN);

-- How many events of each outcome are 'credited', and how many are not for each reason.
CREATE TABLE event_counts (outcome VARCHAR, state VARCHAR, count BIGINT);

-- The ledger names one test of each list. These are the others, of lists in several at once.
CREATE TABLE further_tests (list_id VARCHAR, experiment VARCHAR, arm VARCHAR);

-- The users who have lines in each part of a copy, by a hash of their id, where `logged` may not
-- tell. NULL stands for a copy that a query reads, in which any column may name a user.
CREATE TABLE mentions (_file INTEGER, part INTEGER, user_hash UBIGINT);

-- What each of the user's own files calls its columns, whether or not they are read.
CREATE TABLE column_names (_file INTEGER, name VARCHAR);

CREATE TABLE first_shown (item_id VARCHAR, _file INTEGER);

-- The lowest position and incoming position of each surface in each of the user's own files.
CREATE TABLE lowest (_file INTEGER, _surface VARCHAR, position BIGINT, _incoming BIGINT);

-- What makes them count from 1, where either counts from 0.
CREATE TABLE shifts (_file INTEGER, _surface VARCHAR, _shift TINYINT, _incoming_shift TINYINT);

CREATE VIEW lists AS
SELECT list_id, timestamp, user_id, visitor, experiment, arm, length, clicks, release, traffic
FROM ledger WHERE state <> 'broken' AND length > 0 AND NOT waiting;

-- The lists of A/B tests, each once for every test that it is in. A session that the service was not
-- told of is in all arms of its test, and so is no unit there. Trials go by TRIAL_NAME.
CREATE VIEW assignments AS
SELECT tested.* REPLACE (if(experiment = drawn_alone_in, user_id, visitor) AS visitor),
    traffic IS NOT NULL AND regexp_full_match(experiment, 'trial-\d{8}-\w+') AS is_trial
FROM (
    FROM lists WHERE experiment IS NOT NULL
    UNION ALL BY NAME
    SELECT lists.* EXCLUDE (experiment, arm), other.experiment, other.arm
    FROM lists JOIN further_tests other USING (list_id)) tested
LEFT JOIN (SELECT list_id, drawn_alone_in FROM ledger WHERE drawn_alone_in NOT NULL) USING (list_id);

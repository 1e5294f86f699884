-- What cannot be derived again, and so outlives a change of settings and is saved in index.json.
CREATE SCHEMA kept;

-- One row for each stored version of a file. A higher id was read later. Small files of the
-- service share an id and a copy, in which `part` tells them apart.
CREATE TABLE kept.files (
    id INTEGER,
    part INTEGER DEFAULT 0,
    path VARCHAR,
    digest VARCHAR,         -- of the content; NULL once a later version has replaced some lines
    encoding VARCHAR,
    copy VARCHAR,
    checksum VARCHAR,       -- of the copy
    header VARCHAR[],
    superseded BOOLEAN,     -- it still has lines that later copies replace
    accepted_under VARCHAR  -- the settings under which it last passed the checks
);

-- What each path held when it was last read, so that an unchanged file is not even hashed.
CREATE TABLE kept.seen (path VARCHAR, stamp VARCHAR, digest VARCHAR);

-- The size tells a file that has only grown since. It is NULL where the content was already gone.
CREATE TABLE kept.withdrawn (path VARCHAR, digest VARCHAR, size BIGINT);
CREATE TABLE kept.erased_users (digest VARCHAR);
CREATE TABLE kept.erased_lists (list_id VARCHAR);

-- The lists that were dated in the future when they were read.
CREATE TABLE kept.misdated (list_id VARCHAR, timestamp TIMESTAMP);

-- One row. A transaction that writes holds it, so revisions are in commit order.
CREATE TABLE head (
    revision INTEGER NOT NULL
) STRICT;
INSERT INTO head VALUES (0);

-- Every key that was ever written, and its newest version. Names compare as bytes.
CREATE TABLE config (
    id INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,
    group_name TEXT NOT NULL,
    data_id TEXT NOT NULL,
    revision INTEGER NOT NULL,
    UNIQUE (namespace, group_name, data_id)
) STRICT;

-- The history: one row for each write, so content is written once. A row without content is a delete.
CREATE TABLE version (
    revision INTEGER PRIMARY KEY,
    config_id INTEGER NOT NULL,
    modified_ms INTEGER NOT NULL,
    source_ip TEXT NOT NULL,
    md5 BLOB,
    content_type TEXT,
    data_key TEXT,
    app_name TEXT,
    user TEXT,
    labels TEXT,
    description TEXT,
    usage TEXT,
    effect TEXT,
    schema TEXT,
    content TEXT
) STRICT;

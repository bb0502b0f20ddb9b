-- One row. A transaction that writes holds it, so revisions are in commit order.
CREATE TABLE head (
    revision INTEGER NOT NULL,
    secret BLOB -- signs this installation's tokens
) STRICT;
INSERT INTO head VALUES (0, NULL);

-- Every variant of every key that was ever written, and its newest version. Names compare as bytes.
CREATE TABLE config (
    id INTEGER PRIMARY KEY,
    namespace TEXT NOT NULL,
    group_name TEXT NOT NULL,
    data_id TEXT NOT NULL,
    variant TEXT NOT NULL, -- 'formal', 'beta' or 'tag=NAME'
    revision INTEGER NOT NULL,
    writes INTEGER NOT NULL,
    UNIQUE (namespace, group_name, data_id, variant)
) STRICT;

-- The history: one row for each write, so content is written once. A row without content is a delete.
CREATE TABLE version (
    revision INTEGER PRIMARY KEY,
    config_id INTEGER NOT NULL,
    serial INTEGER NOT NULL, -- config.writes after this write
    modified_ms INTEGER NOT NULL,
    source_ip TEXT NOT NULL,
    created INTEGER, -- the revision that created it, which is its id in the HTTP API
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
    beta_ips TEXT,
    content TEXT,
    UNIQUE (config_id, serial)
) STRICT;

-- Namespaces that have been given a name. Configs need none.
CREATE TABLE namespace (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    description TEXT
) STRICT;

CREATE TABLE user (
    name TEXT PRIMARY KEY,
    password_hash TEXT NOT NULL -- bcrypt
) STRICT;

CREATE TABLE role (
    user TEXT NOT NULL REFERENCES user ON DELETE CASCADE,
    role TEXT NOT NULL,
    PRIMARY KEY (user, role)
) STRICT;

CREATE TABLE permission (
    role TEXT NOT NULL,
    resource TEXT NOT NULL,
    action TEXT NOT NULL,
    PRIMARY KEY (role, resource, action)
) STRICT;

-- The tables of sqlite-1.sql and sqlite-2.sql, which explain them. All text is binary, so that no character
-- set or collation touches it. MySQL cannot roll these back, so each may run twice, and the last marks the end.
CREATE TABLE IF NOT EXISTS head (
    revision BIGINT NOT NULL,
    secret VARBINARY(32),
    accounts BIGINT NOT NULL,
    format INT NOT NULL PRIMARY KEY
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS config (
    id BIGINT AUTO_INCREMENT PRIMARY KEY,
    namespace VARBINARY(64) NOT NULL,
    group_name VARBINARY(128) NOT NULL,
    data_id VARBINARY(255) NOT NULL,
    variant VARBINARY(32) NOT NULL,
    revision BIGINT NOT NULL,
    writes BIGINT NOT NULL,
    UNIQUE (namespace, group_name, data_id, variant)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS version (
    revision BIGINT PRIMARY KEY,
    config_id BIGINT NOT NULL,
    `serial` BIGINT NOT NULL,
    modified_ms BIGINT NOT NULL,
    source_ip BLOB NOT NULL,
    created BIGINT,
    md5 BINARY(16),
    content_type BLOB,
    data_key BLOB,
    app_name BLOB,
    `user` BLOB,
    labels BLOB,
    description BLOB,
    `usage` BLOB,
    effect BLOB,
    `schema` MEDIUMBLOB,
    beta_ips MEDIUMBLOB,
    content MEDIUMBLOB,
    UNIQUE (config_id, `serial`)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS namespace (
    rowid BIGINT AUTO_INCREMENT PRIMARY KEY,
    id VARBINARY(128) NOT NULL UNIQUE,
    name BLOB NOT NULL,
    description BLOB
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS `user` (
    name VARBINARY(200) PRIMARY KEY,
    password_hash BLOB NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS `role` (
    `user` VARBINARY(200) NOT NULL,
    `role` VARBINARY(200) NOT NULL,
    PRIMARY KEY (`user`, `role`)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS permission (
    `role` VARBINARY(200) NOT NULL,
    resource VARBINARY(2048) NOT NULL,
    action VARBINARY(8) NOT NULL,
    PRIMARY KEY (`role`, resource, action)
) ENGINE = InnoDB;

INSERT IGNORE INTO head VALUES (0, NULL, 0, 1);

-- Grows with each change to users, roles or permissions, so that other nodes notice.
ALTER TABLE head ADD COLUMN accounts INTEGER NOT NULL DEFAULT 0;

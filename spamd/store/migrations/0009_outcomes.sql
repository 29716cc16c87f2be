-- The language of a user's page and digest. Empty means the browser's, or the site's.
ALTER TABLE digest_users ADD COLUMN language TEXT NOT NULL DEFAULT '';

-- Recipients by the server's calendar day, their domain and their outcome. Earlier mail counts as one
-- recipient of no domain for each message.
CREATE TABLE outcome_counts (
    day TEXT NOT NULL,
    domain TEXT NOT NULL,
    outcome TEXT NOT NULL,
    recipients INTEGER NOT NULL,
    PRIMARY KEY (day, domain, outcome)
) WITHOUT ROWID;
INSERT INTO outcome_counts
SELECT date(hour * 3600, 'unixepoch', 'localtime'), '',
    CASE WHEN verdict = 'unscored' THEN verdict ELSE taken END, sum(messages)
FROM decision_counts GROUP BY 1, 3;

-- What last happened to each recipient's held mail. It outlives the mail. `recipient` is a hash.
CREATE TABLE fates (
    id TEXT NOT NULL,
    recipient INTEGER NOT NULL,
    state TEXT NOT NULL,
    time REAL NOT NULL,
    PRIMARY KEY (id, recipient)
) WITHOUT ROWID;
CREATE INDEX fates_by_time ON fates (time);

-- The queue id under which the MTA took a released or tagged copy of a message.
CREATE TABLE sent_copies (queue_id TEXT NOT NULL, id TEXT NOT NULL, time REAL NOT NULL);
CREATE INDEX sent_copies_by_queue_id ON sent_copies (queue_id);
CREATE INDEX sent_copies_by_time ON sent_copies (time);

-- When a host's daemon was stopped or stalled.
CREATE TABLE outages (host TEXT NOT NULL, began REAL NOT NULL, ended REAL NOT NULL);

-- Whether a table may name the address. Otherwise only a catch-all takes it, and it can be a spam trap.
ALTER TABLE directory ADD COLUMN has_entry INTEGER NOT NULL DEFAULT 1;

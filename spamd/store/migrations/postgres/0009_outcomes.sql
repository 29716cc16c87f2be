-- The language of a user's page and digest. Empty means the browser's, or the site's.
ALTER TABLE digest_users ADD COLUMN language text NOT NULL DEFAULT '';

-- Recipients by the server's calendar day, their domain and their outcome. Earlier mail counts as one
-- recipient of no domain for each message.
CREATE TABLE outcome_counts (
    day text COLLATE "C" NOT NULL,
    domain text COLLATE "C" NOT NULL,
    outcome text COLLATE "C" NOT NULL,
    recipients bigint NOT NULL,
    PRIMARY KEY (day, domain, outcome)
);
INSERT INTO outcome_counts
SELECT to_char(to_timestamp(hour * 3600.0), 'YYYY-MM-DD'), '',
    CASE WHEN verdict = 'unscored' THEN verdict ELSE taken END, sum(messages)
FROM decision_counts GROUP BY 1, 3;

-- What last happened to each recipient's held mail. It outlives the mail. `recipient` is a hash.
CREATE TABLE fates (
    id text COLLATE "C" NOT NULL,
    recipient bigint NOT NULL,
    state text COLLATE "C" NOT NULL,
    time double precision NOT NULL,
    PRIMARY KEY (id, recipient)
);
CREATE INDEX fates_by_time ON fates (time);

-- The queue id under which the MTA took a released or tagged copy of a message.
CREATE TABLE sent_copies (queue_id text COLLATE "C" NOT NULL, id text COLLATE "C" NOT NULL, time double precision NOT NULL);
CREATE INDEX sent_copies_by_queue_id ON sent_copies (queue_id);
CREATE INDEX sent_copies_by_time ON sent_copies (time);

-- When a host's daemon was stopped or stalled.
CREATE TABLE outages (host text COLLATE "C" NOT NULL, began double precision NOT NULL, ended double precision NOT NULL);

-- Whether a table may name the address. Otherwise only a catch-all takes it, and it can be a spam trap.
ALTER TABLE directory ADD COLUMN has_entry bigint NOT NULL DEFAULT 1;

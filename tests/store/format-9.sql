-- A blocked message that was held and deleted, an outage and a user's language, in format 9.
BEGIN TRANSACTION;
CREATE TABLE decision_counts (
    hour INTEGER NOT NULL,
    band INTEGER NOT NULL,
    taken TEXT NOT NULL,
    verdict TEXT NOT NULL,
    guarded INTEGER NOT NULL,
    messages INTEGER NOT NULL,
    PRIMARY KEY (hour, band, taken, verdict, guarded)
) WITHOUT ROWID;
INSERT INTO "decision_counts" VALUES(499661,3,'quarantine','spam',0,1);
CREATE TABLE decision_keys (
    day INTEGER NOT NULL,
    key INTEGER NOT NULL,
    time REAL NOT NULL,
    id TEXT NOT NULL,
    PRIMARY KEY (day, key, time, id)
) WITHOUT ROWID;
INSERT INTO "decision_keys" VALUES(20819,-5144545568289044288,1.79878092394768834111e+09,'00000000000000a1');
INSERT INTO "decision_keys" VALUES(20819,-4285850688629440846,1.79878092394768834111e+09,'00000000000000a1');
INSERT INTO "decision_keys" VALUES(20819,-4086405266836164800,1.79878092394768834111e+09,'00000000000000a1');
INSERT INTO "decision_keys" VALUES(20819,-3275953033054052660,1.79878092394768834111e+09,'00000000000000a1');
INSERT INTO "decision_keys" VALUES(20819,-2826166167172559001,1.79878092394768834111e+09,'00000000000000a1');
INSERT INTO "decision_keys" VALUES(20819,-2195775789881020708,1.79878092394768834111e+09,'00000000000000a1');
CREATE TABLE decisions (
    id TEXT NOT NULL,
    time REAL NOT NULL,
    identity BLOB NOT NULL,
    taken TEXT NOT NULL,
    verdict TEXT NOT NULL,
    log_odds REAL,
    guarded INTEGER NOT NULL,
    details BLOB NOT NULL
, particulars BLOB);
INSERT INTO "decisions" VALUES('00000000000000a1',1.79878092394768834111e+09,X'31','quarantine','spam',-6.76823484992601920318e-01,0,X'DE000BA776657264696374A47370616DA6616374696F6EAA71756172616E74696E65AB70726F626162696C697479CB3FD590ED49853238A86C6F675F6F646473CBBFE5A889B9A6A7B5A87265717569726564CB400193EA7AAD030BA7726561736F6E7392AA424C4F434B5F4C495354A84E4F5F4D4F44454CA9756E67756172646564CBBFE5A889B9A6A7B5A86F7574636F6D65739297B1616C696365406578616D706C652E6F7267AA71756172616E74696E65CBBFE5A889B9A6A7B5CB400193EA7AAD030B92AA424C4F434B5F4C495354A84E4F5F4D4F44454CA52A2E6E6574AC406578616D706C652E6F726797AF626F62406578616D706C652E6F7267AA71756172616E74696E65CBBFE5A889B9A6A7B5CB400193EA7AAD030B92AA424C4F434B5F4C495354A84E4F5F4D4F44454CA52A2E6E6574AC406578616D706C652E6F7267A865766964656E636581AB66726F6D5F646F6D61696EAB6578616D706C652E6E6574AF7368617265645F6C6F675F6F646473CBBFE5A889B9A6A7B5A57465726D7382AD53544152545F53484950504544CBBFD0000000000000AC434F4D4D4F4E5F574F524453CBBFDB53F7CED91687',X'9AAF657665406578616D706C652E6E657492B1616C696365406578616D706C652E6F7267AF626F62406578616D706C652E6F7267A0A434463241A0A0A0C295C400C400C2C2C2C2');
CREATE TABLE digest_lines (
    id TEXT NOT NULL,
    recipient_index INTEGER NOT NULL,
    "user" TEXT NOT NULL, told REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (id, recipient_index, "user")
) WITHOUT ROWID;
CREATE TABLE digest_round (started REAL NOT NULL, finished INTEGER NOT NULL);
CREATE TABLE digest_users ("user" TEXT PRIMARY KEY, frequency TEXT NOT NULL, last_digest REAL NOT NULL, language TEXT NOT NULL DEFAULT '');
INSERT INTO "digest_users" VALUES('alice@example.org','daily',0.0,'de');
CREATE TABLE directory (
    address TEXT NOT NULL,
    owner TEXT NOT NULL,
    shared INTEGER NOT NULL,
    seen REAL NOT NULL, has_entry INTEGER NOT NULL DEFAULT 1,
    PRIMARY KEY (address, owner)
) WITHOUT ROWID;
INSERT INTO "directory" VALUES('anyone@example.org','alice@example.org',0,1.79878092394768834111e+09,0);
CREATE TABLE directory_facts (facts TEXT NOT NULL);
CREATE TABLE erased_users (key INTEGER PRIMARY KEY);
CREATE TABLE erasures (key INTEGER NOT NULL, time REAL NOT NULL, PRIMARY KEY (key, time)) WITHOUT ROWID;
CREATE TABLE fates (
    id TEXT NOT NULL,
    recipient INTEGER NOT NULL,
    state TEXT NOT NULL,
    time REAL NOT NULL,
    PRIMARY KEY (id, recipient)
) WITHOUT ROWID;
INSERT INTO "fates" VALUES('00000000000000a1',-5410835143978389381,'confirmed',1798780924.36434);
INSERT INTO "fates" VALUES('00000000000000a1',2196836262700402945,'deleted',1.79878092440840101247e+09);
CREATE TABLE held_addresses (address TEXT PRIMARY KEY, shared INTEGER NOT NULL, stamp TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "held_addresses" VALUES('alice@example.org',0,'0.0 False ');
INSERT INTO "held_addresses" VALUES('bob@example.org',0,'0.0 False ');
CREATE TABLE held_files (
    folder BLOB NOT NULL,
    name BLOB NOT NULL,
    message INTEGER NOT NULL,
    PRIMARY KEY (folder, name)
) WITHOUT ROWID;
CREATE TABLE held_folders (folder BLOB PRIMARY KEY, stamp TEXT NOT NULL);
CREATE TABLE held_messages (
    serial INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    time REAL NOT NULL,
    changed REAL NOT NULL,
    log_odds REAL,
    sender TEXT NOT NULL,
    author TEXT NOT NULL,
    subject TEXT NOT NULL,
    model TEXT,
    reasons TEXT NOT NULL,
    client TEXT NOT NULL,
    queue_id TEXT NOT NULL,
    size INTEGER NOT NULL,
    words TEXT NOT NULL,
    verdict TEXT,
    queued INTEGER NOT NULL,
    pending INTEGER NOT NULL
);
CREATE TABLE held_owners (owner TEXT NOT NULL, address TEXT NOT NULL, PRIMARY KEY (owner, address)) WITHOUT ROWID;
INSERT INTO "held_owners" VALUES('<@example.org>','alice@example.org');
INSERT INTO "held_owners" VALUES('<alice@example.org>','alice@example.org');
INSERT INTO "held_owners" VALUES('alice@example.org','alice@example.org');
INSERT INTO "held_owners" VALUES('<@example.org>','bob@example.org');
INSERT INTO "held_owners" VALUES('<bob@example.org>','bob@example.org');
INSERT INTO "held_owners" VALUES('bob@example.org','bob@example.org');
CREATE TABLE held_recipients (
    address TEXT NOT NULL,
    message INTEGER NOT NULL,
    recipient_index INTEGER NOT NULL,
    recipient TEXT NOT NULL,
    notice TEXT NOT NULL,
    time REAL NOT NULL,
    rank REAL NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (address, message, recipient_index)
) WITHOUT ROWID;
CREATE TABLE held_reviewers (
    message INTEGER NOT NULL,
    owner TEXT NOT NULL,
    review TEXT NOT NULL,
    PRIMARY KEY (message, owner, review)
) WITHOUT ROWID;
CREATE TABLE held_senders (
    sender TEXT NOT NULL,
    message INTEGER NOT NULL,
    PRIMARY KEY (sender, message)
) WITHOUT ROWID;
CREATE TABLE held_totals (state TEXT PRIMARY KEY, messages INTEGER NOT NULL, stored INTEGER NOT NULL);
INSERT INTO "held_totals" VALUES('held',0,0);
CREATE TABLE label_events (
    id INTEGER PRIMARY KEY,
    identity BLOB NOT NULL,
    label TEXT NOT NULL,
    authority INTEGER NOT NULL,
    "user" TEXT NOT NULL,
    source TEXT NOT NULL,
    acted REAL NOT NULL,
    recorded REAL NOT NULL,
    corrects INTEGER NOT NULL,
    immediate INTEGER NOT NULL,
    unread INTEGER NOT NULL DEFAULT 0,
    run INTEGER,
    state TEXT NOT NULL DEFAULT 'counted',
    reason TEXT,
    location BLOB
, standing TEXT);
CREATE TABLE list_entries (
    scope TEXT NOT NULL,
    entry TEXT NOT NULL,
    kind TEXT NOT NULL,
    added REAL NOT NULL,
    prefix INTEGER,
    PRIMARY KEY (entry, scope)
) WITHOUT ROWID;
CREATE TABLE login_tallies (
    started INTEGER NOT NULL,
    login TEXT NOT NULL,
    messages INTEGER NOT NULL,
    recipients INTEGER NOT NULL,
    spam INTEGER NOT NULL,
    PRIMARY KEY (started, login)
) WITHOUT ROWID;
CREATE TABLE logins (
    login TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    since REAL NOT NULL,
    thawed REAL NOT NULL,
    announced INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE messages (
    identity BLOB PRIMARY KEY,
    arrived REAL NOT NULL,
    sender INTEGER NOT NULL,
    domain INTEGER NOT NULL,
    replies BLOB NOT NULL,
    links BLOB NOT NULL,
    sketch BLOB NOT NULL,
    tokenizer INTEGER NOT NULL,
    features BLOB NOT NULL
, claims BLOB, evidence BLOB, trust INTEGER NOT NULL DEFAULT 0);
CREATE TABLE "out_of_fold_scores" (version TEXT PRIMARY KEY, entries BLOB NOT NULL);
CREATE TABLE outages (host TEXT NOT NULL, began REAL NOT NULL, ended REAL NOT NULL);
INSERT INTO "outages" VALUES('mx1',1.79878022394768834115e+09,1.79878082394768834114e+09);
CREATE TABLE outcome_counts (
    day TEXT NOT NULL,
    domain TEXT NOT NULL,
    outcome TEXT NOT NULL,
    recipients INTEGER NOT NULL,
    PRIMARY KEY (day, domain, outcome)
) WITHOUT ROWID;
INSERT INTO "outcome_counts" VALUES('2027-01-01','example.org','quarantine',2);
CREATE TABLE recalled_copies (
    campaign TEXT NOT NULL,
    id TEXT NOT NULL,
    "user" TEXT NOT NULL,
    mailbox TEXT NOT NULL,
    uid INTEGER NOT NULL,
    state TEXT NOT NULL,
    time REAL NOT NULL
);
CREATE TABLE reputations (key INTEGER PRIMARY KEY, spam_only INTEGER NOT NULL, version TEXT);
CREATE TABLE rules (name TEXT PRIMARY KEY, definition TEXT NOT NULL, added REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE runs (
    number INTEGER PRIMARY KEY,
    started REAL NOT NULL,
    finished REAL,
    outcome TEXT NOT NULL DEFAULT 'running',
    gate TEXT NOT NULL DEFAULT 'none',
    version TEXT,
    reason TEXT NOT NULL DEFAULT '',
    label_hash TEXT,
    autolearn_hash TEXT
, sender_weights BLOB, fresh_errors BLOB, progress BLOB);
CREATE TABLE scans (
    place BLOB PRIMARY KEY,
    purpose TEXT NOT NULL,
    scanned REAL NOT NULL,
    names BLOB NOT NULL
);
CREATE TABLE sent (key INTEGER PRIMARY KEY, first REAL NOT NULL, recorded REAL NOT NULL, login TEXT);
CREATE TABLE sent_copies (queue_id TEXT NOT NULL, id TEXT NOT NULL, time REAL NOT NULL);
INSERT INTO "sent_copies" VALUES('5b3c','00000000000000a1',1.79878092394768834111e+09);
CREATE TABLE user_profiles ("user" TEXT PRIMARY KEY, profile TEXT NOT NULL, chosen REAL NOT NULL);
CREATE TABLE web_key (one INTEGER PRIMARY KEY, secret BLOB NOT NULL);
CREATE TABLE web_log (
    time REAL NOT NULL,
    batch TEXT NOT NULL,
    place INTEGER NOT NULL,
    role TEXT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    message TEXT NOT NULL,
    about TEXT NOT NULL,
    detail TEXT NOT NULL,
    previous TEXT NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (batch, place)
);
CREATE TABLE web_revocations (key INTEGER PRIMARY KEY, time REAL NOT NULL);
CREATE INDEX decisions_by_time ON decisions (time);
CREATE INDEX directory_by_owner ON directory (owner, shared, seen, address);
CREATE INDEX list_entries_by_scope ON list_entries (scope);
CREATE INDEX list_entries_by_prefix ON list_entries (prefix) WHERE prefix IS NOT NULL;
CREATE INDEX decisions_by_id ON decisions (id);
CREATE INDEX decisions_by_identity ON decisions (identity, time, log_odds, taken, verdict, guarded);
CREATE INDEX held_senders_by_message ON held_senders (message);
CREATE INDEX held_addresses_by_stamp ON held_addresses (stamp);
CREATE INDEX label_events_by_message ON label_events (identity);
CREATE INDEX label_events_by_user ON label_events ("user", recorded);
CREATE INDEX label_events_immediate ON label_events ("user", id) WHERE immediate = 1;
CREATE INDEX web_log_by_time ON web_log (time);
CREATE INDEX web_log_by_actor ON web_log (actor, time);
CREATE INDEX web_log_by_message ON web_log (message, time);
CREATE VIEW labels AS
SELECT identity, label, coalesce(standing, 'labelled') AS standing FROM label_events AS event
WHERE label <> 'forget' AND id = (
    SELECT id FROM label_events
    WHERE identity = event.identity AND state IN ('counted', 'accepted')
    AND (standing IS NOT NULL OR (reason IS NULL AND authority = 2 AND source <> 'folder'))
    ORDER BY authority DESC, id DESC LIMIT 1
);
CREATE INDEX held_by_score ON held_messages (state, log_odds, serial, words);
CREATE INDEX held_by_time ON held_messages (state, time);
CREATE INDEX held_by_queue_id ON held_messages (queue_id);
CREATE INDEX held_pending ON held_messages (id) WHERE pending = 1;
CREATE INDEX held_recipients_by_message ON held_recipients (message, recipient_index);
CREATE INDEX held_owners_by_address ON held_owners (address);
CREATE INDEX held_files_by_message ON held_files (message);
CREATE INDEX recalled_copies_by_campaign ON recalled_copies (campaign);
CREATE INDEX recalled_copies_by_id ON recalled_copies (id);
CREATE INDEX login_tallies_by_login ON login_tallies (login, started);
CREATE INDEX sent_by_login ON sent (login) WHERE login IS NOT NULL;
CREATE INDEX fates_by_time ON fates (time);
CREATE INDEX sent_copies_by_queue_id ON sent_copies (queue_id);
CREATE INDEX sent_copies_by_time ON sent_copies (time);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('held_messages',1);
COMMIT;
PRAGMA user_version = 9;

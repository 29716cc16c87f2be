-- The language of a user's page and digest. Empty means the browser's, or the site's.
ALTER TABLE digest_users ADD COLUMN language text NOT NULL DEFAULT '';

"""Held mail, from the milter's write to its release or expiry.

spool       writes a message to the disk while the MTA waits; it needs no database
ingest      gives each file its rows in the database, and can be repeated
states      the state machine of each recipient
cases       one message under its lock: loads its state, and stores each change
bodies      where the messages themselves are: in a Maildir, or in PostgreSQL
receipts    notes on the disk from which a lost database is made again
index       lists and finds
review      release, confirm and delete
imap        takes a mail client's moves as reviews
reinject    hands mail to the MTA
tokens      lets that mail pass our milter when it comes back
owners      whose mail is meant, and where they are written to
digest      tells people of their held mail, by `own_mail`, with `links` to the web page
display     text from mail as people are shown it
"""

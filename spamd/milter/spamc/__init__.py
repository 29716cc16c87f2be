"""SpamAssassin's protocol, for Exim and `spamc`. It gives verdicts, and cannot hold or refuse mail.

`listener` takes connections, and `conversation` answers one. `protocol` is the wire format, `envelope` reads
what the MTA recorded in the message, and `marking` puts our headers into it.
"""

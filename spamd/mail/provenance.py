"""Which headers the sender wrote.

The rest are added on delivery, by filters or by mail clients. The milter does not see them all, and in
stored mail they give the label away, so nothing may depend on them. No rule can tell the local Received
headers of a stored copy from the sender's, so none of those counts.
"""

import re
from functools import lru_cache

_ADDED_IN_TRANSIT = """
    (x-)?received(-spf)? (x-|old-)?return-path (x-)?delivered-to delivery-date (x-)?envelope-.* x-original-to
    (x-)?apparently-to x-rcpt-to x-mail-from x-mailbox-line (resent-)?bcc content-length lines x-sieve.*
    x-mime-autoconverted x-authentication-warning x-fetchmail.* x-getmail.* x-resolved-to
    (x-)?original-recipient
"""
_ADDED_BY_FILTERS = """
    .*(spam|virus|scan|junk|phish|filter|greylist|verdict|score|quarantin).* .*authentication-results.* arc-.*
    x-(amavis|bogosity|clamav|crm114|razor|pyzor|dcc|policyd|rbl|dnsbl|spf|dmarc|milter|sa-|ham-|bayes).*
    x-(barracuda|proofpoint|mimecast|ironport|forefront|sophos|kaspersky|pmx|tm-as|cmae|vade|foff).*
    x-(assp|brightmail|canit|ctch|klms|kse|purgate|rmilter|text-classification|cloudmark).*
    x-ms-exchange-organization-.* x-ymail.* old-subject x-(original|old|prev)-subject
"""
_ADDED_BY_READERS = """
    (x-)?status x-keywords x-label x-uidl? x-imap(base)? x-mozilla-.* x-account-key x-evolution.* x-gmail-.*
    x-gm-(thrid|labels|msgid) x-kmail-(encryptionstate|signaturestate|mdn-sent) x-folder x-tuid
    x-offlineimap.*
"""
_NOT_THE_SENDERS = re.compile("|".join((_ADDED_IN_TRANSIT + _ADDED_BY_FILTERS + _ADDED_BY_READERS).split()))
_LONGEST_NAME = 78


@lru_cache(maxsize=1024)
def is_senders_header(name: str) -> bool:
    """Tell whether a header, named in lower case, is one that the sender wrote."""
    return len(name) <= _LONGEST_NAME and not _NOT_THE_SENDERS.fullmatch(name)

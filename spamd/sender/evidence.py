"""What is known about a message's sender. A check that could not be made leaves no signal."""

from msgspec import Struct

# Stored by name. Each is also a reason code, in capitals.
SIGNALS = {
    "spf_pass": "SPF passed: the envelope sender's domain sends from this address",
    "spf_fail": "SPF failed: the envelope sender's domain does not send from this address",
    "spf_soft": "the SPF failure is a soft one: the domain says that its list of hosts may be incomplete",
    "spf_none": "the envelope sender's domain does not say where it sends from (SPF)",
    "spf_broken": "the envelope sender's domain has a faulty SPF record",
    "dkim_pass": "a DKIM signature is valid",
    "dkim_aligned": "the domain in From signed the message",
    "dkim_fail": "no DKIM signature is valid: the message was changed, or they are false",
    "dkim_none": "the message has no DKIM signature",
    "dmarc_pass": "DMARC passed: the domain in From stands behind the message",
    "dmarc_fail": "DMARC failed: nothing shows that the message is from the domain in From",
    "dmarc_enforced": "the domain in From asks that mail which fails DMARC be refused or held",
    "arc_pass": "those who passed the message on sealed it (ARC)",
    "arc_fail": "the seals of those who passed the message on are broken (ARC)",
    "arc_trusted": "a forwarder that we trust saw DMARC pass (ARC)",
    "forwarded": "a forwarder or a mailing list passed it on, which can break SPF and DKIM",
    "own_domain_forged": "our own domain is in From, and the message fails its checks",
    "own_domain_unproven": "our own domain is in From, and nothing shows that it is from us",
    "own_domain_in_name": "the sender's name claims our domain, and the address is an outsider's",
    "own_signer": "our own domain is in From, and a service that the config names has signed for us",
    "signed_for_other": "its sender signed it for an address that is not ours, and another host passed it on",
    "not_to_us": "To and Cc name nobody at our domains",
    "rdns_confirmed": "the sending host has a name that leads back to its address",
    "rdns_none": "the sending host has no name that leads back to its address",
    "rdns_generic": "the sending host is named like a home line or an unconfigured server",
    "helo_bad": "the sending host greeted with a name that cannot be its own",
    "sender_domain_missing": "the envelope sender's domain does not exist, or takes no mail",
    "tls": "the message came over TLS",
    "tls_none": "the message came without TLS",
    "spamhaus_sbl": "Spamhaus lists the sending host as a spammer's",
    "spamhaus_css": "Spamhaus lists the sending host for mail of low repute",
    "spamhaus_xbl": "Spamhaus lists the sending host as hijacked",
    "spamhaus_pbl": "Spamhaus lists the sending host as one that should send no mail directly",
    "spamhaus_dbl": "Spamhaus lists the domain of a link, the sender or a signer",
    "spamhaus_abused": "Spamhaus lists the domain of a link, the sender or a signer as real but abused",
    "spamcop": "SpamCop lists the sending host",
    "psbl": "PSBL lists the sending host",
    "mailspike_bad": "Mailspike gives the sending host a bad reputation",
    "mailspike_good": "Mailspike gives the sending host a good reputation",
    "surbl": "SURBL lists the domain of a link, the sender or a signer",
    "uribl": "URIBL lists the domain of a link, the sender or a signer",
    "uribl_grey": "URIBL has doubts about the domain of a link, the sender or a signer",
    "dnswl_known": "DNSWL knows the sending host as a mail server",
    "dnswl_trusted": "DNSWL trusts the sending host",
    "zone_client": "a DNS list from the config lists the sending host",
    "zone_domain": "a DNS list from the config lists the domain of a link, the sender or a signer",
    "zone_good": "a DNS list from the config vouches for the sender",
}


class Evidence(Struct, frozen=True, omit_defaults=True):
    """The facts on one sender. Names are in lower case and punycode. An empty field is unknown."""

    signals: tuple[str, ...] = ()
    # The first outside hop. Its name is given only if that leads back to its address.
    client: str = ""
    client_name: str = ""
    helo: str = ""
    envelope_domain: str = ""
    from_domain: str = ""
    # The domains whose DKIM signatures are valid.
    signers: tuple[str, ...] = ()
    # What reputation may be kept under: `from:DOMAIN`, `signer:DOMAIN` and `net:NETWORK`. Providers that
    # send for millions are left out.
    authenticated_names: tuple[str, ...] = ()
    # The domain in From has signed the message or passes SPF for it, whether or not it publishes DMARC.
    from_authenticated: bool = False
    # The checks were made, and gave From no such backing. Where they could not be made, both are false.
    from_unauthenticated: bool = False
    # The registered domain of the mailing list that is proven to have passed it on.
    list_domain: str = ""
    # The resolver could not be trusted, so what would have spoken for the sender may be missing.
    resolver_failed: bool = False

    @property
    def shows_forgery(self) -> bool:
        """Tell whether From must not be believed, for instance by an allow list."""
        return "dmarc_fail" in self.signals or "own_domain_forged" in self.signals


UNKNOWN = Evidence()

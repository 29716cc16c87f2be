"""Keys of the daemon."""

from ipaddress import IPv4Network, IPv6Network
from typing import Annotated, Literal

from msgspec import Meta

from spamd.config.fields import Section, about
from spamd.config.sockets import SocketAddress, is_loopback, networks_from, parse_listen, parse_socket

_LONGEST_TAG = 40


class MilterSection(Section, frozen=True):
    socket: Annotated[str, about("Where the MTA connects: unix:PATH, inet:PORT@HOST or inet:HOST:PORT.")] = (
        "unix:/run/spamd-milter/milter.sock"
    )
    socket_group: Annotated[
        str | None,
        about("The group of a unix socket. Default: `postfix` if started as root, else unchanged."),
    ] = None
    socket_access: Annotated[
        Literal["group", "everyone"],
        about("Who may connect to a unix socket. Whoever does can pose as the MTA."),
    ] = "group"
    workers: Annotated[
        Annotated[int, Meta(ge=1, le=256)] | None,
        about("Scorer processes. Default: one for each core, and at least two."),
    ] = None
    deadline_seconds: Annotated[
        float, Meta(gt=0, le=120), about("A message that has no score after this long is delivered unscored.")
    ] = 5
    drain_seconds: Annotated[
        float, Meta(ge=0, le=3600), about("How long a stop waits for mail that is still being sent.")
    ] = 20
    shadow: Annotated[
        bool,
        about("Run beside another filter: take no action, and only add `X-Spamd-Milter-*` headers."),
    ] = False
    subject_tag: Annotated[
        str | None,
        about("Put this, such as `'[SPAM]'`, before the Subject of tagged mail. It breaks DKIM signatures."),
    ] = None
    trusted_networks: Annotated[
        tuple[str, ...],
        about(
            "Besides loopback, the addresses or networks whose mail to outside recipients is not filtered."
        ),
    ] = ()
    local_domains: Annotated[
        tuple[str, ...],
        about("Domains that are ours although the MTA routes them by SMTP or a transport of your own."),
    ] = ()

    def __post_init__(self) -> None:
        parse_socket(self.socket)
        self.networks()
        tag = self.subject_tag
        if tag is not None and not (tag.strip() and tag.isprintable() and len(tag) <= _LONGEST_TAG):
            raise ValueError(
                f"subject_tag: write one line of up to {_LONGEST_TAG} characters, such as '[SPAM]', or null"
            )

    def networks(self) -> list[IPv4Network | IPv6Network]:
        return networks_from("trusted_networks", self.trusted_networks)


class SpamcSection(Section, frozen=True):
    listen: Annotated[
        str | None,
        about("Where Exim and `spamc` connect, as to SpamAssassin: HOST:PORT or unix:PATH. Null is off."),
    ] = None
    clients: Annotated[
        tuple[str, ...],
        about("Besides loopback, the addresses or networks that may connect. They are believed like an MTA."),
    ] = ()

    def __post_init__(self) -> None:
        where = self.address()
        if not self.networks() and where and not (where.path or is_loopback(where.host)):
            raise ValueError(
                f"listen: other machines could reach {self.listen}; list those that may under "
                f"spamc.clients, or listen on 127.0.0.1:{where.port}"
            )

    def address(self) -> SocketAddress | None:
        return None if self.listen is None else parse_listen(self.listen)

    def networks(self) -> list[IPv4Network | IPv6Network]:
        return networks_from("clients", self.clients)

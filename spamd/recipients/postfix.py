"""Postfix's tables, read through postconf and postmap, which know every type of map that Postfix does."""

import re
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

from spamd.config.entries import ascii_domain, plain_address
from spamd.errors import UnavailableError
from spamd.mta.postconf import Postconf, list_entries
from spamd.recipients.addresses import USUAL_DELIMITER, domain_of, local_part
from spamd.recipients.tables import Map, Tables, is_account, look_up, targets_in

_PARAMETERS = (
    *("recipient_delimiter", "myorigin", "mydestination", "virtual_mailbox_domains", "relay_domains"),
    *("recipient_canonical_maps", "canonical_maps", "virtual_alias_maps", "alias_maps", "luser_relay"),
    *("virtual_mailbox_maps", "relay_recipient_maps", "local_transport", "mailbox_transport"),
    *("virtual_transport", "virtual_alias_domains", "local_recipient_maps"),
)
# The types that can be listed, and what their files end in.
_LISTED = {"hash": ".db", "btree": ".db", "lmdb": ".lmdb", "cdb": ".cdb", "dbm": ".pag", "sdbm": ".pag"}
_LISTED |= {"texthash": "", "inline": ""}
_PATTERNS = re.compile(r"(?:\w+map:\{\s*)*(?:regexp|pcre|tcp|socketmap):")
_TABLE_FILE = re.compile(r"(\w+):(/[^\s,{}]+)")
_SQLITE_FILE = re.compile(r"^dbpath\s*=\s*(/\S+)", re.MULTILINE)
_CLASSES = (
    ("virtual_alias_domains", None),
    ("virtual_mailbox_domains", "virtual_mailbox_maps"),
    ("relay_domains", "relay_recipient_maps"),
)


class PostfixTables(Tables):
    mta = "Postfix"

    def __init__(self, main_cf: Path) -> None:
        super().__init__()
        self.files.add(main_cf)
        self._postconf = Postconf(main_cf.parent)
        self._opened: dict[str, Map] = {}
        self._origin = ""
        setting = self._postconf.values(*_PARAMETERS)

        self.delimiter = setting["recipient_delimiter"] or USUAL_DELIMITER
        self._origin = next(iter(self._domains(setting["myorigin"])[0]), "")
        self._destinations, self._destination_maps = self._domains(setting["mydestination"])
        # Each class of domain, with the tables that list its recipients. An alias domain has only aliases.
        self._classes = [
            (*self._domains(setting[domains]), setting[recipients] if recipients else None)
            for domains, recipients in _CLASSES
        ]
        self._local_recipients = list_entries(setting["local_recipient_maps"])
        self.canonical_maps = [
            self._maps(setting[name]) for name in ("recipient_canonical_maps", "canonical_maps")
        ]
        self.virtual_maps = self._maps(setting["virtual_alias_maps"])
        # Patterns and constants say that an address exists, but not that it is a mailbox of its own.
        mailboxes = list_entries(f"{setting['virtual_mailbox_maps']} {setting['relay_recipient_maps']}")
        self.mailbox_maps = [self._map(name) for name in mailboxes if not self._matches_anything(name)]
        self._same_mailbox = self._by_folder() if setting["virtual_transport"].startswith("virtual") else {}

        self._delivers_locally = setting["local_transport"].partition(":")[0] == "local"
        if self._delivers_locally and (self._destinations or self._destination_maps):
            self.local_domains = sorted(self._destinations, key=lambda domain: domain != self._origin)
            self.alias_maps = self._maps(setting["alias_maps"])
            # A mail store behind mailbox_transport may tell bob@one.example from bob@another.example.
            self.has_accounts = not setting["mailbox_transport"]
            if self.has_accounts and "$" not in setting["luser_relay"]:
                self.unknown_to = next(iter(targets_in(setting["luser_relay"])), "")
                self.has_accounts = not self.unknown_to

    def canonical(self, address: str) -> str:
        for maps in self.canonical_maps:
            address = next(iter(self._rewritten(maps, address)), address)
        return address

    def virtual(self, address: str) -> list[str]:
        return self._rewritten(self.virtual_maps, address)

    def alias(self, name: str) -> str | None:
        if value := look_up(self.alias_maps, name) or look_up(self.alias_maps, self.base(name)):
            return value
        return None if is_account(self.base(name)) else self.unknown_to

    def qualified(self, target: str) -> str:
        """Return the target without a domain if local(8) delivers it itself, past the virtual aliases."""
        address = target if "@" in target else f"{target}@{self._origin}"
        return local_part(address) if self.has_accounts and self.is_local(domain_of(address)) else address

    def account(self, name: str, domain: str) -> str:
        login = self.base(name)
        return login if self.has_accounts or is_account(login) else f"{login}@{domain}"

    def mailbox(self, address: str) -> str:
        base = self.base(address)
        if base != address and look_up(self.mailbox_maps, address):
            base = address
        return self._same_mailbox.get(base) or self._same_mailbox.get(f"@{domain_of(base)}") or base

    def is_local(self, domain: str) -> bool:
        return self._delivers_locally and self._is_destination(domain)

    def listed_domains(self) -> list[str]:
        return [*(name for names, _, _ in self._classes for name in names), *self._destinations]

    def is_ours(self, domain: str) -> bool:
        return self._is_destination(domain) or any(
            domain in names or look_up(maps, domain) for names, maps, _ in self._classes
        )

    def exists(self, address: str) -> bool:
        address = self.canonical(address)
        base, domain = self.base(address), domain_of(address)
        if self.virtual(address):
            return True
        if self._is_destination(domain):
            others = [name for name in self._local_recipients if "unix:passwd" not in name]
            if not self._delivers_locally or others == self._local_recipients:
                return True
            keys = (address, base, local_part(address), local_part(base), f"@{domain}")
            is_known = is_account(local_part(base)) or self.alias(local_part(address))
            return bool(is_known or look_up(list(map(self._map, others)), *keys))
        for names, maps, recipients in self._classes:
            if recipients is not None and (domain in names or look_up(maps, domain)):
                return not recipients or bool(look_up(self._maps(recipients), address, base, f"@{domain}"))
        return False

    def _is_destination(self, domain: str) -> bool:
        return domain in self._destinations or bool(look_up(self._destination_maps, domain))

    def _rewritten(self, maps: list[Map], address: str) -> list[str]:
        """Return what the tables put in the address's place, trying keys in the order of virtual(5)."""
        if not maps:
            return []
        base, domain = self.base(address), domain_of(address)
        is_own = domain == self._origin or self._is_destination(domain)
        names = (local_part(address), local_part(base)) if is_own else ()
        targets = targets_in(look_up(maps, address, base, *names, f"@{domain}") or "")
        if targets and targets[0].startswith("@"):
            targets[0] = local_part(address) + targets[0]
        return [target if "@" in target else f"{target}@{self._origin}" for target in targets]

    def _by_folder(self) -> dict[str, str]:
        """Return the user of each address that virtual(8) delivers. Those that share a folder are one."""
        if not all(table.is_listed for table in self.mailbox_maps):
            return {}
        folders = {
            key: folder for table in reversed(self.mailbox_maps) for key, folder in table.entries.items()
        }
        sharers = defaultdict(list)
        for key, folder in sorted(folders.items()):
            if "@" in key:
                # A value that is no path only says that the address exists.
                sharers[folder if "/" in folder else key].append(key)
        same: dict[str, str] = {}
        for folder, keys in sharers.items():
            named = [key for key in keys if local_part(key)]
            if user := min(named, key=lambda key: local_part(key) not in folder.split("/"), default=""):
                same |= dict.fromkeys(keys, user)
        return same

    def _domains(self, value: str) -> tuple[list[str], list[Map]]:
        """Return the names and the tables in a list of domains, which may also name files."""
        names, maps = [], []
        for entry in list_entries(value):
            if entry.startswith("/"):
                listed = list_entries(self.included(entry))
                names += [ascii_domain(name) for name in listed if not name.startswith("!")]
            elif ":" in entry and not entry.startswith(("[", "!")):
                if not entry.startswith("static:"):
                    maps.append(self._map(entry))
                    names += [key for key in maps[-1].entries if "@" not in key]
            elif not entry.startswith("!"):
                names.append(ascii_domain(entry))
        return list(dict.fromkeys(names)), maps

    @staticmethod
    def _matches_anything(name: str) -> bool:
        return name.startswith("static:") or bool(_PATTERNS.match(name))

    def _maps(self, value: str) -> list[Map]:
        return list(map(self._map, list_entries(value)))

    def _map(self, name: str) -> Map:
        # Only Postfix's own processes can reach proxymap(8).
        name = re.sub(r"\bproxy:", "", name)
        if name not in self._opened:
            self.files |= {Path(path + _LISTED.get(kind, "")) for kind, path in _TABLE_FILE.findall(name)}
            for path in re.findall(r"\bsqlite:(/[^\s,{}]+)", name):
                with suppress(OSError):
                    self.files |= set(map(Path, _SQLITE_FILE.findall(Path(path).read_text(errors="replace"))))
            self._opened[name] = self._open(name)
            self.maps.append(self._opened[name])
        return self._opened[name]

    def _open(self, name: str) -> Map:
        # An inline table is its own content, which has no place in a log.
        shown = name.partition("{")[0]
        if name.partition(":")[0] in _LISTED:
            with suppress(UnavailableError):
                pairs = self._postconf.listing(name)
                return Map(shown, {plain_address(key): value for key, value in pairs.items()})
        table = Map(shown, ask=partial(self._postconf.answers, name), takes_parts=not _PATTERNS.match(name))
        # One question shows whether it can be read.
        table.get(f"postmaster@{self._origin or 'localhost'}")
        table.catch_up()
        return table

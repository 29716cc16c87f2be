"""Looks at a mail server, and lists the changes that would put the filter on it, or take it off."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from spamd.admin.machine import Machine, account, roots_files, shipped_folder
from spamd.admin.setup import alias_tables, shared_database
from spamd.admin.setup.changes import Change, command, deletion_of, file_with, folder_of
from spamd.admin.setup.dovecot import Dovecot
from spamd.admin.setup.mta import Mta, find_mta, find_other_filter
from spamd.admin.setup.services import Services, unit_removal
from spamd.admin.setup.spamc_clients import find_spamc_client
from spamd.cluster.site import has_shared_model
from spamd.config import Config, load_config
from spamd.config.checking import config_from
from spamd.config.sockets import parse_socket
from spamd.errors import NoInputError, UnavailableError, UsageError
from spamd.mail.mailboxes.discovery import Mailboxes, find_mailboxes, matches
from spamd.model.folder import ModelFolder
from spamd.quarantine.layout import root_of
from spamd.store.database import database_path

_RUN_FOLDER = "/run/spamd-milter"
_TEMPLATE = """\
# Written by `spamdctl setup`, which never changes it again. After an edit: {reload}
# Every key is explained in {example}

state_dir: {state_dir}
profile: average          # cautious | average | aggressive

policy:
  harshest_action: tag    # tag: all mail is delivered. quarantine or reject: as far as the profile goes
  mta_config: {mta_config}

milter:
  socket: {socket}
  shadow: {shadow}{padding}# true: take no action, and write only X-Spamd-Milter-* headers
  trusted_networks:{networks}

spamc:
  listen: {spamc}    # For Exim and spamc: HOST:PORT or unix:PATH

dns:
  lists: [{dns_lists}]    # Each has terms of use, which `spamdctl setup` shows.

quarantine:
  keep_unreviewed_days: 60    # Then held mail that nobody has reviewed is deleted. null keeps it.
  smtp: {smtp}    # Where the mail server takes what spamd itself sends

web:
  url: {web_url}    # Where users reach the web page, such as https://mail.example.org/spam

training:{search}
  ham:{ham}
  spam:{spam}
  sent:{sent}
  mail_users: {mail_users}    # The accounts under which Dovecot may report any user's moves.
"""
_SEARCH = """
  find_mailboxes_under: {}    # Each run looks for the mailboxes of any list below that is empty."""


class Survey(NamedTuple):
    machine: Machine
    mta: Mta | None  # There is none where the daemon is asked by Exim or spamc, or from another machine.
    other_filter: str | None
    config_path: Path
    config: Config
    new_config: str | None  # This is the text to write, where the site has no config yet.


class Choices(NamedTuple):
    """What the admin asks to have in the config."""

    mailboxes: Mailboxes = Mailboxes()
    dns_lists: Sequence[str] = ()
    web_url: str | None = None


def survey(machine: Machine, config_path: Path, choices: Choices) -> Survey:
    given = choices.mailboxes
    mta = find_mta(machine)
    config = load_config(config_path) if config_path.exists() else None
    if not (mta or (config.spamc.listen if config else find_spamc_client(machine))):
        raise UnavailableError(
            f"found neither Postfix ({machine.at('/etc/postfix/main.cf')} and postconf) "
            f"nor Sendmail ({machine.at('/etc/mail/sendmail.mc')}).\n"
            "For a Postfix with its config elsewhere, set MAIL_CONFIG to that folder. "
            f"For Exim or spamc, set spamc.listen in {config_path}. "
            "To try the filter with no mail server: spamdctl eval --ham PATH --spam PATH"
        )
    for pattern in (*given.ham, *given.spam):
        if not matches([pattern]):
            raise NoInputError(f"{pattern}: no such mailbox")
    other_filter = find_other_filter(machine, mta)
    if config:
        if edit := _missing_from(config, choices):
            raise UsageError(f"{config_path} exists and stays as it is: {edit} there")
        return Survey(machine, mta, other_filter, config_path, config, None)
    found = find_mailboxes(machine.root)
    mailboxes = Mailboxes(given.ham or found.ham, given.spam or found.spam, found.sent)
    text = _first_config(machine, mta, mailboxes, choices, shadow=other_filter is not None)
    return Survey(machine, mta, other_filter, config_path, config_from(text.encode(), config_path), text)


def own_changes(site: Survey, services: Services, train: bool) -> Iterator[Change]:
    """Yield the changes to spamd's own user, files and services, in the order in which to make them."""
    machine, config = site.machine, site.config
    yield from _account(machine, config)
    if site.new_config:
        yield from file_with(site.config_path, site.new_config, shown=site.new_config)
    yield from _state_folder(machine.user, config)
    yield from alias_tables.changes(config, machine)
    what_the_daemon_starts_with = [
        *shared_database.changes(config, site.config_path, machine),
        *(site.mta.socket_folder(config, machine.user) if site.mta else _run_folder(machine, config)),
        *services.daemon_unit(),
    ]
    yield from what_the_daemon_starts_with
    yield from services.schedule()
    yield from services.web_unit()
    if train:
        yield services.first_training()
    if machine.is_live and machine.has_systemd:
        yield from services.starting(not (what_the_daemon_starts_with or site.new_config))


def has_model(config: Config) -> bool:
    return bool(ModelFolder(config.state_dir).versions()) or has_shared_model(config)


def mta_changes(site: Survey) -> list[Change]:
    mta, config = site.mta, site.config
    if mta is None:
        return []
    changes = [*mta.wiring(config), *mta.ordering(config), *mta.release_listener(config)]
    return [*changes, *mta.reload()] if changes and site.machine.is_live else changes


def removal(machine: Machine, config: Config) -> Iterator[Change]:
    """Yield the changes that take the filter off the machine. The config, the state and their user stay.

    The daemon stops only once no server asks for it, so mail flows whichever step fails.
    """
    mta = find_mta(machine)
    unwiring = list(mta.unwiring(config)) if mta else []
    leftovers = mta.leftovers() if mta else []
    # Leftovers alone may be those of a removal that failed before the reload.
    was_wired = unwiring or any(path.exists() for path in leftovers)
    yield from unwiring
    if mta and was_wired and machine.is_live:
        yield from mta.reload()
    yield from Dovecot(machine).removal()
    yield from unit_removal(machine)
    yield from alias_tables.removal(config, machine)
    if was_wired:
        yield deletion_of(*leftovers)


def _missing_from(config: Config, choices: Choices) -> str | None:
    given, training = choices.mailboxes, config.training
    if not {*given.ham, *given.spam} <= {*training.ham, *training.spam}:
        return "list the mailboxes under `training`"
    if not set(choices.dns_lists) <= set(config.dns.lists):
        return f"set `lists: [{', '.join(choices.dns_lists)}]` under `dns`"
    if choices.web_url not in (None, config.web.url):
        return f"set `url: {choices.web_url}` under `web`"
    return None


def _account(machine: Machine, config: Config) -> Iterator[Change]:
    if account(machine.user):
        return
    if not machine.is_live:
        raise UsageError(f"there is no user {machine.user}, and --root makes none: name one with --user")
    yield command(
        f"Add the user {machine.user}",
        *("useradd", "--system", "--user-group", "--no-create-home", "--shell", "/usr/sbin/nologin"),
        *("--home-dir", str(config.state_dir), machine.user),
    )


def _run_folder(machine: Machine, config: Config) -> Iterator[Change]:
    if Path(parse_socket(config.milter.socket).path).parent == machine.at(_RUN_FOLDER):
        yield from folder_of(machine.user, machine.at(_RUN_FOLDER), 0o755)


def _state_folder(user: str, config: Config) -> Iterator[Change]:
    state = config.state_dir
    new_folder = list(folder_of(user, state, 0o711))
    is_ours = database_path(state).exists() or ModelFolder(state).path.exists() or root_of(config).exists()
    if new_folder and not is_ours and any(state.glob("*")):
        raise UsageError(f"state_dir {state} holds other files than spamd's: give it a folder of its own")
    yield from new_folder
    if user != "root" and any(roots_files(state)):
        yield command(f"Give root's files to {user}", "chown", "-hR", "--from=root", user, str(state))


def _first_config(
    machine: Machine, mta: Mta | None, mailboxes: Mailboxes, choices: Choices, shadow: bool
) -> str:
    search = not any(choices.mailboxes) and not all(mailboxes)
    return _TEMPLATE.format(
        example=shipped_folder() / "conf/spamd.yaml",
        reload=machine.reload,
        state_dir=_quoted(machine.at(Config().state_dir)),
        socket=_quoted(f"unix:{mta.best_socket() if mta else machine.at(_RUN_FOLDER) / 'milter.sock'}"),
        spamc="null" if mta else _quoted(f"unix:{machine.at(_RUN_FOLDER)}/spamc.sock"),
        smtp=_quoted(Config().quarantine.smtp if mta else "127.0.0.1:25"),
        shadow=json.dumps(shadow),
        padding=" " * (12 if shadow else 11),
        dns_lists=", ".join(choices.dns_lists),
        web_url=json.dumps(choices.web_url),
        mta_config=_quoted(mta.running_config) if mta else "null",
        search=_SEARCH.format(_quoted(machine.root)) if search else "",
        mail_users=json.dumps(Dovecot(machine).mail_users() or Config().training.mail_users),
        networks=_list(mta.own_networks() if mta else []),
        **{kind: _list(patterns) for kind, patterns in mailboxes._asdict().items()},
    )


def _quoted(value: str | Path) -> str:
    return json.dumps(str(value), ensure_ascii=False)


def _list(values: Sequence[str | Path]) -> str:
    return "".join(f"\n    - {_quoted(value)}" for value in values) or " []"

"""Checks how spamd is installed: its folders, its config, its units, its schedule and its mailboxes."""

import json
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from spamd import translation
from spamd.admin.findings import Finding, fault, fine, warning
from spamd.admin.health.subject import Subject
from spamd.admin.machine import Machine, account, obstacle, read_text, roots_files
from spamd.admin.setup import shared_database
from spamd.admin.setup.dovecot import Dovecot
from spamd.admin.setup.services import CRON_FILE, ENABLED_DAEMON, ENABLED_TIMER, TIMER, Services, is_active
from spamd.cluster.site import url_has_password
from spamd.config import Config
from spamd.errors import NoInputError
from spamd.mail.archives import has_libarchive
from spamd.mail.mailboxes.discovery import find_mailboxes, matches, training_mailboxes
from spamd.mail.mailboxes.folders import Walk, matching_folders
from spamd.policy.lists import why_dead
from spamd.policy.preferences import list_entries

_CRON_PROGRAMS = ("cron", "crond")


def check_state_folder(site: Subject) -> Iterator[Finding]:
    state, user, config_path = site.config.state_dir, account(site.machine.user), site.config_path
    if not state.is_dir():
        yield fault(
            f"The state folder {state} does not exist.", "Run `spamdctl setup --apply`, or mend state_dir."
        )
        return
    if os.statvfs(state).f_flag & os.ST_RDONLY:
        yield fault(f"The disk of {state} is read-only.", "Check the disk, and mount it for writing.")
    if user is None or user.pw_uid == 0:
        return
    name = user.pw_name
    if config_path and (blocking := obstacle(user, config_path, os.R_OK)):
        yield fault(f"The daemon's user {name} cannot read {config_path}.", f"chmod a+rX {blocking}")
    blocking = obstacle(user, state, os.W_OK | os.X_OK)
    if blocking and blocking != state.resolve():
        yield fault(f"The daemon's user {name} cannot reach {state}.", f"chmod a+x {blocking}")
    elif blocking:
        yield fault(f"The daemon's user {name} cannot write in {state}.", f"chown -hR {name} {state}")
    elif stray := next(roots_files(state), None):
        yield fault(
            f"{stray} is root's, so the daemon cannot use it.", f"chown -hR --from=root {name} {state}"
        )
    else:
        yield fine(f"The state folder {state} is {name}'s.")


def check_secrets(site: Subject) -> Iterator[Finding]:
    config, config_path, user = site.config, site.config_path, site.machine.user
    has_key = config.dns.keys.spamhaus or config.dns.paid_zones
    has_password = url_has_password(config)
    if config_path and (has_key or has_password) and config_path.stat().st_mode & stat.S_IROTH:
        secret = "the key of a DNS list" if has_key else "the database's password"
        yield warning(
            f"{config_path} holds {secret}, and every user can read it.",
            f"chown root:{user} {config_path} && chmod 640 {config_path}",
        )


def check_lists(site: Subject) -> Iterator[Finding]:
    for each in list_entries(site.config, None):
        if why := why_dead(each.entry):
            where = "in the config" if each.added is None else f"of {each.scope or 'the site'}"
            yield warning(
                f"{each.entry} on the {each.kind} list {where} matches no mail.", f"Remove it: {why}."
            )


def check_libraries(_site: Subject) -> Iterator[Finding]:
    if not has_libarchive():
        yield warning(
            "Programs in 7z and rar files and in disk images are not found: libarchive is missing.",
            "Install libarchive13, and restart spamd-milter.",
        )


def check_translations(site: Subject) -> Iterator[Finding]:
    web, offered = site.config.web, translation.catalogues(site.config)
    if not translation.first_offered(site.config, web.language):
        yield warning(
            f"There is no catalogue for web.language: {web.language}, so digests are in English.",
            f"Choose one of {', '.join(offered)}, or put a catalogue in {web.translations}.",
        )
    for path in sorted(set(web.translations.glob("*.po")).difference(*offered.values())):
        yield warning(f"{path} is not used.", "Name it by its language, such as nl.po or pt_BR.po.")
    for code in offered:
        for problem in translation.language(site.config, code).problems:
            yield warning(f"A translation is left out: {problem}.", "Mend the catalogue.")


def check_dovecot(site: Subject) -> Iterator[Finding]:
    return Dovecot(site.machine).findings(site.config, site.mta.settings() if site.mta else None)


def check_units(site: Subject) -> Iterator[Finding]:
    if not (site.config_path and os.path.lexists(site.machine.at(ENABLED_DAEMON))):
        return
    if Services(site.machine, site.config, site.config_path.absolute(), use_cron=False).unit_changes():
        yield warning(
            "The units are not those for this release and config, and may deny spamd what it needs.",
            "Run `spamdctl setup --apply`. Keep changes of your own in `systemctl edit`.",
        )


def check_schedule(site: Subject) -> Iterator[Finding]:
    yield _schedule(site.machine)


def check_mailboxes(site: Subject) -> Iterator[Finding]:
    config = site.config
    if not matches(chain(*training_mailboxes(config.training))) and shared_database.has_other_hosts(config):
        yield fine("This host has no mailboxes to learn from, so training relies on the other hosts'.")
        return
    yield from check_folders(config)
    yield from check_unread_folders(site.machine, config)


def _schedule(machine: Machine) -> Finding:
    if machine.has_systemd and os.path.lexists(machine.at(ENABLED_TIMER)):
        if machine.is_live and not is_active(TIMER):
            return fault(f"{TIMER} is enabled, but not running.", f"systemctl start {TIMER}")
        return fine(f"Training is scheduled by {TIMER}.")
    if "spamd-train" not in read_text(machine.at(CRON_FILE)):
        return warning(
            f"Training is scheduled neither by a systemd timer nor in {machine.at(CRON_FILE)}.",
            "Run `spamdctl setup --apply`, unless you run spamd-train every night in some other way.",
        )
    if not any(name in _CRON_PROGRAMS for name in _process_names(machine)):
        return fault(
            "Training is left to cron, but cron is not running.", "Install cron; `service cron start`."
        )
    return fine("Training is scheduled by cron.")


def check_folders(config: Config) -> Iterator[Finding]:
    """Report patterns that match no mail. Training is silent on them, since a Junk folder may come later."""
    for pattern in chain(*training_mailboxes(config.training)):
        problems: list[str] = []
        try:
            if next(matching_folders(pattern, Walk(problems.append)), None):
                continue
        except NoInputError as error:
            problems.append(str(error))
        yield warning(
            f"No mail is found in {pattern}, so training learns nothing from it.",
            problems[0] if problems else "Check its spelling and its capitals in the config's `training`.",
        )


def check_unread_folders(machine: Machine, config: Config) -> Iterator[Finding]:
    listed, found = training_mailboxes(config.training), find_mailboxes(machine.root)
    for key, what in (("ham", "real mail"), ("spam", "spam")):
        patterns, others = getattr(listed, key), getattr(found, key)
        if not patterns:
            if others:
                fix = f"Under `training` in the config, set `{key}: {json.dumps(list(map(str, others)))}`."
            elif config.training.find_mailboxes_under:
                fix = f"Each run looks again. If the folders do exist, list them in `training.{key}`."
            else:
                fix = "Under `training` in the config, set `find_mailboxes_under: /`, or list the folders."
            yield warning(f"Training has no folder of {what} to learn from, and a model needs some.", fix)
    # Only users whose inbox is read count, since the admin may have left others out on purpose.
    inboxes, known = set(matches(listed.ham)), set(matches(listed.spam))
    for pattern in found.spam if listed.spam else ():
        if any(path.parent in inboxes and path not in known for path in matches([pattern])):
            yield warning(
                f"Users keep spam in {pattern}, which training does not read.",
                "Add that pattern to `training.spam`.",
            )


def _process_names(machine: Machine) -> Iterator[str]:
    for path in machine.at("/proc").glob("[0-9]*/comm"):
        with suppress(OSError):  # It has ended.
            yield read_text(path).strip()

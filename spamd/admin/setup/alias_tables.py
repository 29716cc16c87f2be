"""Lets the daemon read the MTA's alias tables, and checks that it can."""

import os
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from spamd.admin.findings import Finding, fault, fine
from spamd.admin.machine import Machine, account
from spamd.admin.setup import acl
from spamd.admin.setup.changes import Change
from spamd.config import Config
from spamd.errors import UnavailableError
from spamd.recipients.refresh import look_up_now, mta_config, open_tables
from spamd.store.database import reading
from spamd.store.directory import table_facts


def changes(config: Config, machine: Machine) -> Iterator[Change]:
    """Yield the access that the daemon lacks. Postfix opens tables as root, so many are root's alone."""
    if (path := _site_config(config, machine)) is None:
        return
    try:
        tables = open_tables(path)
    except UnavailableError:
        return
    for each in _files_and_folders(tables.files - set(map(Path, tables.includes)), path):
        right, letter, verb = (os.X_OK, "x", "enter") if each.is_dir() else (os.R_OK, "r", "read")
        if not acl.permits(each, account(machine.user), right):
            yield Change(
                f"Let {machine.user} {verb} {each}, to know whose mail an address is",
                shlex.join(["setfacl", "-m", f"u:{machine.user}:{letter}", str(each)]),
                partial(acl.permit, each, machine.user, right),
            )
    with reading(config) as db:
        is_known = bool(table_facts(db).read)
    if not (is_known or tables.facts().problems):
        yield Change(f"Read {tables.mta}'s aliases", "", partial(look_up_now, config))


def removal(config: Config, machine: Machine) -> Iterator[Change]:
    if (path := _site_config(config, machine)) is None or (user := account(machine.user)) is None:
        return
    try:
        tables = open_tables(path)
    except UnavailableError:
        return
    for each in _files_and_folders(tables.files, path):
        if acl.names(each, user.pw_uid):
            yield Change(
                f"Take back {machine.user}'s access to {each}",
                shlex.join(["setfacl", "-x", f"u:{machine.user}", str(each)]),
                partial(acl.revoke, each, user.pw_uid),
            )


def findings(config: Config) -> Iterator[Finding]:
    """Report the problems that the daemon last had with the tables, and those that they have now."""
    with reading(config) as db:
        stored = table_facts(db)
    problems, mta = list(stored.problems), stored.mta
    if path := mta_config(config):
        try:
            tables = open_tables(path)
            tables.listed()
            problems, mta = [*problems, *tables.facts().problems], tables.mta
        except UnavailableError as error:
            problems.append(str(error))
    by_table = {problem.partition(": ")[0]: problem for problem in problems}
    for problem in by_table.values():
        yield fault(
            "An alias table cannot be read. Mail flows, but users' corrections, lists and digests may miss "
            f"their aliases. {problem}",
            "Repair the table. If the daemon only lacks the right to read it, run `spamdctl setup --apply`. "
            "The daemon tries again every minute.",
        )
    if path and not problems:
        yield fine(f"{mta}'s alias tables can be read.")


def _site_config(config: Config, machine: Machine) -> Path | None:
    """Return the MTA's config, but with --root never that of the live machine."""
    path = mta_config(config)
    return path if path and path.is_relative_to(machine.root) else None


def _files_and_folders(tables: set[Path], mta_config: Path) -> list[Path]:
    files = [file.resolve() for file in tables if file.exists()]
    top = mta_config.parent.resolve()
    folders = {
        each for file in files for each in file.parents if each == file.parent or each.is_relative_to(top)
    }
    return sorted({*folders, *files})

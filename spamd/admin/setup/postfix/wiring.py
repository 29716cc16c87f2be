"""The changes that put our milter and the listener for released mail into Postfix, or take them out."""

import re
from collections.abc import Iterator

from spamd.admin.setup.changes import Change, addition_to, command, keep_original
from spamd.admin.setup.postfix.editor import PostfixEditor, override_text
from spamd.admin.setup.postfix.milters import OUTSIDE_CLIENTS, Listeners, OurMilter, source_of
from spamd.admin.setup.release_listener import POSTFIX_OPTIONS, SCANNING_OPTIONS, postfix_service
from spamd.config import Config
from spamd.errors import ConfigError
from spamd.mta.postconf import Parameter, Postconf, Service, list_entries

# Where main.cf sets one of these, the release listener must not inherit it.
_NOT_FOR_RELEASES = ("smtpd_proxy_filter", "smtpd_upstream_proxy_protocol")
_USES_SMTPD_MILTERS = re.compile(r"\$[{(]?smtpd_milters\b[})]?")


def additions(conf: PostfixEditor, config: Config) -> Iterator[Change]:
    """Put us last in the lists that incoming and submitted mail pass, and in no list that it passes twice."""
    ours, listeners = OurMilter(conf, config), Listeners(conf, config)
    for service in listeners.inbound:
        _require_that_milters_see_mail(conf, ours, listeners, service)
    wanted = _wanted_milters(conf, ours, listeners)
    for parameter, entries in wanted.items():
        if parameter.service is None:
            yield from _keep_local_mail_as_it_is(conf, entries[:-1])
        yield conf.change(parameter, entries, "filter last, and pass mail if spamd is down")
    for service in listeners.reinjection:
        parameter = conf.in_force("smtpd_milters", service)
        if parameter in wanted or ours.is_in(conf.entries("smtpd_milters", service)):
            why = "mail that comes back from the content filter is not filtered again"
            yield conf.change(Parameter("smtpd_milters", service), ours.others_in(parameter), why)


def release_listener(conf: PostfixEditor, config: Config) -> Iterator[Change]:
    """Add our listener, or bring it in line with port 25. One of the site's own is left alone."""
    ours, listeners = OurMilter(conf, config), Listeners(conf, config)
    listener = listeners.for_releases
    if listener and not listeners.is_added_by_setup(listener):
        return
    inbound = listeners.inbound[0]
    present = conf.overrides(listener) if listener else {}
    options = {name: value for name, value in present.items() if name not in SCANNING_OPTIONS}
    options |= POSTFIX_OPTIONS | {name: "" for name in _NOT_FOR_RELEASES if conf.get(name)}
    if re.search(r"(?m)^smtpd_client_\w+_rate_limit\b", conf.run("-n")):
        # A release poses as the mail's first client, and would count against that client's limits.
        options["smtpd_client_event_limit_exceptions"] = "static:all"
    options |= {name: value for name, value in conf.overrides(inbound).items() if name in SCANNING_OPTIONS}
    if milters := _wanted_milters(conf, ours, listeners).get(Parameter("smtpd_milters", inbound)):
        options["smtpd_milters"] = override_text(milters)
    chroot = conf.is_chrooted(inbound)
    master_cf = conf.folder / "master.cf"
    why = "a listener for released mail and digests"
    addition = addition_to(master_cf, postfix_service(config, options, chroot), why)
    if listener is None:
        yield addition
    elif (present, conf.is_chrooted(listener)) != (options, chroot):

        def replace() -> None:
            keep_original(master_cf)
            conf.run("-MX", f"{listener.name}/inet")
            addition.make()

        yield Change(f"Replace in {master_cf}: {why}, which scans as port 25 does", addition.lines, replace)


def removal(conf: PostfixEditor, config: Config) -> Iterator[Change]:
    """Take us out of each list, and write it as before setup where that still means the same."""
    ours, listeners = OurMilter(conf, config), Listeners(conf, config)
    now, before = conf.written(), conf.written_before_setup()
    _require_that_maps_pass_mail(conf, ours, listeners.services)
    added = listeners.added_by_setup
    parameters = [
        Parameter(name, service)
        for service in (None, *(each for each in listeners.services if each not in added))
        for name in ("smtpd_milters", "non_smtpd_milters")
    ]
    shared = ours.others_in(Parameter("smtpd_milters"))
    was_wired = ours.is_in(list_entries(conf.get("smtpd_milters")))
    for parameter in (parameter for parameter in parameters if parameter.key in now):
        names_us = ours.is_in(list_entries(conf.get(*parameter)))
        entries, original = ours.others_in(parameter), before.get(parameter.key)
        if parameter.key != "smtpd_milters" and _USES_SMTPD_MILTERS.search(now[parameter.key]):
            # It loses us with that list, unless it names us itself.
            written = list_entries(now[parameter.key])
            names_us = ours.is_in(written)
            entries = [entry for entry in written if not ours.is_named_by(entry)]
        inherited = ours.others_in(Parameter(parameter.name)) if parameter.service else []
        # Setup keeps us off a content filter's way back by giving that listener a list of its own.
        is_way_back = was_wired and parameter.service and parameter.service.is_on_loopback
        if original is None and (names_us or is_way_back) and _same(entries, inherited):
            yield conf.deletion(parameter)
        elif names_us:
            yield conf.change(parameter, entries, "the other milters alone")
        elif was_wired and original not in (None, now[parameter.key]):
            was = list_entries(original or "")
            if _same(_spelled_out(was, shared), entries):
                yield conf.change(parameter, was, "as before setup")
    for listener in added:
        argv = ("postconf", "-c", str(conf.folder), "-MX", f"{listener.name}/inet")
        yield command("Take out the listener for released mail", *argv)


def _require_that_milters_see_mail(
    conf: Postconf, ours: OurMilter, listeners: Listeners, service: Service
) -> None:
    entry = ours.entry(service)
    if proxy := conf.entries("smtpd_proxy_filter", service):
        target = re.sub(r"^(?:inet:)?\[?(.*?)\]?:(\w+)$", r"[\1]:\2", proxy[0])
        raise ConfigError(
            f"Postfix's service {service.name} has an smtpd_proxy_filter, under which no milter gets the "
            "message, so nothing would be filtered. Either:\n"
            f"- run that filter after the queue: set `content_filter = smtp:{target}` in place of "
            "smtpd_proxy_filter; or\n"
            "- in master.cf, give the smtpd that takes mail back from that filter "
            f"`-o smtpd_milters={override_text([entry])}`, and no `no_milters`.\n"
            "Then run `spamdctl setup --apply`."
        )
    if "no_milters" in conf.entries("receive_override_options", service):
        raise ConfigError(
            f"Postfix's service {service.name} runs no milter: "
            "take no_milters out of its receive_override_options"
        )
    for client in OUTSIDE_CLIENTS:
        if (mapped := listeners.mapped_milters(client, service)) and not ours.works_in(mapped, service):
            raise ConfigError(
                f"smtpd_milter_maps overrides smtpd_milters, and gives mail from outside, such as from "
                f"{client}, `{', '.join(mapped)}`: that line of the table needs {entry} last"
            )


def _require_that_maps_pass_mail(conf: Postconf, ours: OurMilter, services: list[Service]) -> None:
    """Raise ConfigError if a table would stop mail without us. The tables are the admin's to edit."""
    written = conf.written()
    for service in (None, *services):
        if (parameter := Parameter("smtpd_milter_maps", service)).key not in written:
            continue
        for table in list_entries(conf.get(*parameter)):
            for entry in list_entries(re.sub("#.*", "", source_of(table))):
                if ours.is_named_by(entry) and not ours.is_safe(entry):
                    raise ConfigError(
                        f"{table} names {entry}, which stops mail once spamd is gone: take it out first"
                    )


def _wanted_milters(conf: Postconf, ours: OurMilter, listeners: Listeners) -> dict[Parameter, list[str]]:
    """Return the right entries for each list that incoming or submitted mail passes, and that lacks us."""
    # Where services share a list, its entry must work for those that are chrooted.
    services = sorted(listeners.inbound + listeners.submission, key=conf.is_chrooted)
    lists = {conf.in_force("smtpd_milters", service): service for service in services}
    return {
        parameter: [*ours.others_in(parameter), ours.entry(service)]
        for parameter, service in lists.items()
        if not ours.works_in(list_entries(conf.get(*parameter)), service)
        if not all(listeners.mapped_milters(client, service) for client in OUTSIDE_CLIENTS)
    }


def _keep_local_mail_as_it_is(conf: PostfixEditor, others: list[str]) -> Iterator[Change]:
    """Spell out `non_smtpd_milters = $smtpd_milters`, as DKIM guides set it, or it would take us in too."""
    entries = list_entries(conf.get("non_smtpd_milters", expand=False))
    if any(map(_USES_SMTPD_MILTERS.fullmatch, entries)):
        why = "mail from local programs keeps its present milters"
        yield conf.change(Parameter("non_smtpd_milters"), _spelled_out(entries, others), why)


def _spelled_out(entries: list[str], smtpd_milters: list[str]) -> list[str]:
    return [
        milter
        for entry in entries
        for milter in (smtpd_milters if _USES_SMTPD_MILTERS.fullmatch(entry) else [entry])
    ]


def _same(entries: list[str], others: list[str]) -> bool:
    return override_text(entries) == override_text(others)

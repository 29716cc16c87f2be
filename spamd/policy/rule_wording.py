"""What the commands and the web page say of the admin's rules."""

import shlex
import time
from collections.abc import Iterator

from spamd.config import Config
from spamd.config.rules import Rule
from spamd.policy.actions import Action
from spamd.policy.admin_rules import NamedRule, harshest_for_rules, is_configured
from spamd.store.rules import Hits
from spamd.text import counted, local_minute

CONDITION_HELP = {
    "subject": ("TEXT", "In the Subject."),
    "body": ("TEXT", "In the text that the reader sees."),
    "header": ("'NAME: TEXT'", "In any header of that name."),
    "from": ("PATTERN", "An address, a domain, '*.domain', or text in From's name or address."),
    "to": ("PATTERN", "The recipient's address or domain."),
    "link": ("DOMAIN", "A link to this domain or one below it."),
    "attachment": ("GLOB", "A file's name or real type, as '*.iso', also inside archives."),
    "client": ("NETWORK", "The sending host's address or network."),
}
UNTIL_HELP = "YYYY-MM-DD [HH:MM], today, tomorrow, 12h, 7d or 2w."
ACTION_HELP = "An accept rule needs an address or a domain in From, a client or a recipient."


def as_options(rule: Rule) -> str:
    """Return the rule as `rule add` takes it."""
    until = [("until", local_minute(rule.end))] if rule.until else []
    options = [("action", rule.action), *rule.conditions, *until]
    flags = ["--unless-allowed"] * rule.unless_allowed
    return " ".join([*(f"--{key} {shlex.quote(text)}" for key, text in options), *flags])


def summary(config: Config, rule: Rule, added: float | None, hits: Hits) -> str:
    """Return the rule's hits, where it comes from, and what keeps it from its full effect."""
    notes = [counted(hits.messages, "hit")]
    notes += [f"the last at {local_minute(hits.last)}"] if hits.last else []
    notes.append("in the config" if added is None else f"added {local_minute(added)}")
    if rule.end <= time.time():
        notes.append("expired")
    elif Action(rule.action).severity > (harshest := harshest_for_rules(config)).severity:
        notes.append(f"capped at {harshest}")
    return ", ".join(notes)


def after_adding(name: str, rule: Rule, replaced: NamedRule | None) -> Iterator[str]:
    yield f"Added the rule {name}: {as_options(rule)}"
    if replaced:
        yield f"It replaces: {as_options(replaced.rule) if replaced.rule else 'a broken rule'}"


def after_removing(config: Config, removed: NamedRule) -> Iterator[str]:
    yield f"Removed the rule {removed.name}" + (f": {as_options(removed.rule)}" if removed.rule else ".")
    if is_configured(config, removed.name):
        yield f"The config file has a rule named {removed.name} too, which holds until it is removed there."


def caveats(config: Config, rule: Rule) -> Iterator[str]:
    """Yield each way in which a rule will do less, or more, than it seems to."""
    harshest = harshest_for_rules(config)
    if config.milter.shadow:
        yield "The filter is in shadow mode (milter.shadow), so the rule only marks headers and the log."
    if Action(rule.action).severity > harshest.severity:
        key = "harshest_rule_action" if config.policy.harshest_rule_action else "harshest_action"
        yield (
            f"It is capped, and will only {harshest}, since policy.{key} is {harshest}. To lift that for "
            f"rules alone, set `harshest_rule_action: {rule.action}` under `policy:` in the config, and run "
            "`systemctl reload spamd-milter`."
        )
    if rule.action == "accept" and rule.named_authors and not (rule.client or rule.to):
        yield "It holds only for mail whose From is proven by DKIM or SPF." + (
            ""
            if config.dns.checks or config.trusted_authserv_ids
            else " No mail is, while dns.checks is off."
        )
    if all(key == "to" for key, _ in rule.conditions):
        yield f"It asks nothing of a message, so it holds for ALL mail to {rule.to[0]}."
    if len(rule.attachment) > 1 or len(rule.link) > 1:
        yield "A message must have all of those files or links. For any one of them, make a rule for each."

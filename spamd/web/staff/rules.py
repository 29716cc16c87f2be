"""The admin's rules with their hits, and the forms that add and remove one."""

from flask import make_response, render_template, request
from werkzeug import Response

from spamd.config.rules import CONDITIONS
from spamd.errors import NoInputError, NotPermittedError, UsageError
from spamd.policy import admin_rules, rule_wording
from spamd.web import jobs, listing
from spamd.web.access import config
from spamd.web.journal import Journal
from spamd.web.notices import Notice
from spamd.web.staff.blueprint import pages


@pages.get("/rules")
def rules(problem: str = "") -> str:
    every = admin_rules.list_rules(config())
    every.sort(key=lambda each: -(each.added or 0))
    page = listing.paged(lambda offset, limit: every[offset : offset + limit])
    hits = admin_rules.count_hits(config(), page.rows)
    return render_template("rules.html", page=page, hits=hits, wording=rule_wording, problem=problem)


@pages.post("/rules")
def change_rule() -> Response:
    """The log gets a rule's name alone, since the helpdesk reads it and a condition may quote mail."""

    def work() -> Response:
        try:
            notices = _remove(request.form["remove"]) if "remove" in request.form else _add()
        except (UsageError, NotPermittedError, NoInputError) as error:
            return make_response(rules(f"Nothing was changed: {error}."), 400)
        return listing.back_to(".rules", notices)

    return jobs.run(work)


def _add() -> list[Notice]:
    form, journal = request.form, Journal()
    conditions = {key: filter(str.strip, form.getlist(key)) for key in CONDITIONS}
    rule = admin_rules.rule_from(form.get("action", ""), conditions, form.get("until", "").strip() or None)
    name = form.get("name", "").strip()
    with journal.doing(journal.entry("added rule", detail=name)):
        replaced = admin_rules.add_rule(config(), name, rule)
    done = [Notice("done", text) for text in rule_wording.after_adding(name, rule, replaced)]
    return done + [Notice("caveat", text) for text in rule_wording.caveats(config(), rule)]


def _remove(name: str) -> list[Notice]:
    journal = Journal()
    with journal.doing(journal.entry("removed rule", detail=name)):
        removed = admin_rules.remove_rule(config(), name)
    return [Notice("done", text) for text in rule_wording.after_removing(config(), removed)]

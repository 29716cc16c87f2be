"""The pages, on mail that a rule has held."""

from tests.quarantine.test_staff_only import ALICE


def test_a_user_is_not_shown_it_and_staff_are_told_why(alice, visit, link, hold):
    ruled = hold(staff_only=(ALICE,), reasons=("RULE:parcel", "STAFF_ONLY"), log_odds=-4.0)
    assert "Nothing is held" in alice.get("/").text
    assert alice.get(f"/mail/{ruled}").status == alice.post("/", do="deliver", id=ruled).status == 404

    admin = visit(link("admin", "admin"))
    assert "Held by a rule" in admin.get("/admin/mail", to=ALICE).text
    page = admin.get(f"/admin/mail/{ruled}").text
    assert "It matches your mail administrator's rule parcel." in page
    assert "like spam" not in page

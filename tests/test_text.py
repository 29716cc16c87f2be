from spamd.text import counted


def test_a_noun_agrees_with_its_number():
    found = [counted(1, "copy"), counted(2, "copy"), counted(2, "day"), counted(1200)]
    assert found == ["1 copy", "2 copies", "2 days", "1,200 messages"]

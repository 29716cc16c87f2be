from harness import samples


def test_a_seed_fixes_the_mail_and_no_body_repeats():
    assert samples.ham(20, seed=3) == samples.ham(20, seed=3)
    mail = samples.ham(1500) + samples.spam(500) + samples.ham(100, seed=1)
    assert len({raw.partition(b"\n\n")[2] for raw in mail}) == len(mail)

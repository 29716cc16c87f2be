from harness import samples
from harness.huge import HUGE_MESSAGES, cap_memory
from harness.processes import wait_until
from harness.rig import body_of, headers_of, rigged, status_of


def test_huge_messages_are_scored_and_kept_whole_under_a_memory_cap(trained_site, as_root):
    trained_site.configure(milter={"deadline_seconds": 60})
    with rigged(trained_site, preexec_fn=cap_memory) as rig:
        for name, make in HUGE_MESSAGES.items():
            raw = make(samples.GTUBE.encode())

            assert rig.mta.send(raw).code == 250, name

            (held,) = rig.held()
            is_whole = held.read().replace(b"\r\n", b"\n") == raw
            assert is_whole, name
            held.path.unlink()
        assert "fault=" not in rig.daemon.log()


def test_a_thousand_forged_headers_are_all_removed(trained_site, as_root):
    with rigged(trained_site) as rig:
        copy = rig.deliver(b"X-Spam-Flag: YES\n" * 1000 + samples.message())

    assert headers_of(copy)["X-Spam-Flag"] is None
    assert body_of(copy) == body_of(samples.message())


def test_a_message_with_more_forged_headers_than_can_be_deleted_comes_as_a_clean_copy(trained_site, as_root):
    raw = b"X-Spam-Status: No, forged\n" * 3200 + samples.ham(1)[0]
    with rigged(trained_site) as rig:
        assert rig.mta.send(raw).code == 250
        (copy,) = wait_until(rig.mta.delivered, "the copy")

        assert (b"forged" in copy, status_of(copy)["spam"], body_of(copy)) == (False, "No", body_of(raw))
        assert "fault=" not in rig.daemon.log()

from harness import samples
from harness.huge import HUGE_MESSAGES, cap_memory
from harness.rig import body_of, headers_of, rigged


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

import pytest

from spamd.milter.transaction import SMALL_BYTES, Spool


def test_a_spool_that_has_failed_gives_no_part_of_its_message(tmp_path):
    spool = Spool(tmp_path / "gone")
    spool.write(b"x" * (SMALL_BYTES + 1))
    spool.write(b"the end")

    for step in (spool.finish, spool.reader):
        with pytest.raises(OSError, match="cannot spool"):
            step()

import gzip
import runpy

from harness import CHECKOUT


def test_the_packages_man_pages_and_completions_are_written(tmp_path):
    runpy.run_path(str(CHECKOUT / "packaging/manuals.py"))["main"](tmp_path)
    page = gzip.decompress((tmp_path / "man/man8/spamdctl.8.gz").read_bytes()).decode()
    assert "spamdctl quarantine release" in page
    assert "_SPAMDCTL_COMPLETE" in (tmp_path / "bash-completion/completions/spamdctl").read_text()

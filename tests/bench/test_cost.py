import subprocess
import sys

from harness import CHECKOUT


def test_the_measuring_process_shares_no_numpy_pages_with_the_daemon():
    script = "import sys, bench.cost; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=CHECKOUT, text=True) == "False\n"

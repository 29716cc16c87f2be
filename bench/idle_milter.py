"""A pymilter that is sent every message and does nothing with it: the floor under our daemon's cost."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import CHECKOUT
from harness.processes import running, wait_for_server


@contextmanager
def idle_milter(folder: Path) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    """The process and its socket."""
    path, log = folder / "idle.sock", folder / "idle.log"
    with running([sys.executable, "-m", __name__, path], log, cwd=CHECKOUT) as process:
        wait_for_server(process, path, log)
        yield process, f"unix:{path}"
        # libmilter's own stop takes five seconds.
        process.kill()


def serve(path: str) -> None:
    import milter

    quiet = milter.P_NR_CONN | milter.P_NR_MAIL | milter.P_NR_RCPT | milter.P_NR_HDR | milter.P_NR_BODY
    unwanted = milter.P_NOHELO | milter.P_NODATA | milter.P_NOEOH | milter.P_NOUNKNOWN

    def negotiate(context: object, options: list[int]) -> int:
        options[:] = 0, options[1] & (quiet | unwanted), 0, 0
        return int(milter.CONTINUE)

    for event in ("connect", "envfrom", "envrcpt", "header", "body"):
        getattr(milter, f"set_{event}_callback")(lambda *arguments: milter.NOREPLY)
    milter.set_eom_callback(lambda context: milter.CONTINUE)
    os.umask(0)
    milter.setconn(f"unix:{path}")
    milter.register("idle", negotiate=negotiate)
    milter.opensocket(True)
    milter.main()


if __name__ == "__main__":
    serve(sys.argv[1])

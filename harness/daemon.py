"""spamd-milter as a child process."""

import http.client
import os
import re
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

from prometheus_client.parser import text_string_to_metric_families

from harness.processes import LOOPBACK, read_log, running, wait_for_server
from harness.site import Site


class Daemon:
    process: subprocess.Popen[bytes]

    def __init__(self, site: Site, env: Mapping[str, str] | None = None, **options: Any) -> None:
        self.site = site
        self.log_path = site.folder / "daemon.log"
        self._env = {**os.environ, **(env or {})}
        self._options = options
        self._running = ExitStack()

    def start(self) -> None:
        argv = self.site.argv("spamd-milter", user=self._options.get("user"))
        self.process = self._running.enter_context(running(argv, self.log_path, self._env, **self._options))
        address = _address(self.site.socket)
        wait_for_server(self.process, address, self.log_path)
        if isinstance(address, Path):
            # The private servers run under accounts that share no group with the daemon.
            address.chmod(0o666)

    def stop(self) -> None:
        self._running.close()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def log(self) -> str:
        return read_log(self.log_path)

    def metrics(self) -> str:
        with closing(http.client.HTTPConnection(LOOPBACK, self.site.metrics_port, timeout=30)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples that have this name and these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.metrics())
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


def _address(socket: str) -> Path | int:
    if port := re.fullmatch(r"inet:(\d+)@.*|inet:.*:(\d+)", socket):
        return int(port[1] or port[2])
    return Path(socket.removeprefix("unix:"))

"""A private Prometheus on loopback, running the shipped config and rules against one daemon."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import yaml

from harness import CHECKOUT
from harness.debian import unpack
from harness.processes import LOOPBACK, free_port, output_of, running, wait_for_server, wait_until

CONF = CHECKOUT / "conf/prometheus"


def promtool(*arguments: str | Path, input: str | None = None) -> str:
    return output_of([unpack("prometheus").root / "usr/bin/promtool", *arguments], input=input)


class Prometheus(NamedTuple):
    port: int

    def get(self, path: str, **parameters: str) -> tuple[int, bytes]:
        connection = HTTPConnection(LOOPBACK, self.port, timeout=30)
        try:
            connection.request("GET", f"{path}?{urlencode(parameters)}")
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def api(self, endpoint: str, **parameters: str) -> Any:
        status, body = self.get(f"/api/v1/{endpoint}", **parameters)
        if status != HTTPStatus.OK:
            raise RuntimeError(f"Prometheus answered {status} to {parameters}: {body!r}")
        return json.loads(body)["data"]

    def values(self, query: str) -> list[float]:
        return [float(row["value"][1]) for row in self.api("query", query=query)["result"]]


@contextmanager
def prometheus(folder: Path, metrics_port: int) -> Iterator[Prometheus]:
    home, port = folder / "prometheus", free_port()
    shutil.copytree(CONF, home)
    config = yaml.safe_load((home / "prometheus.yml").read_text())
    config["global"] = {"evaluation_interval": "500ms"}
    (job,) = config["scrape_configs"]
    job |= {"scrape_interval": "500ms", "static_configs": [{"targets": [f"{LOOPBACK}:{metrics_port}"]}]}
    (home / "prometheus.yml").write_text(yaml.safe_dump(config))
    package, log = unpack("prometheus"), home / "log"
    argv: list[str | Path] = [
        package.root / "usr/bin/prometheus",
        f"--config.file={home}/prometheus.yml",
        f"--storage.tsdb.path={home}/data",
        f"--web.listen-address={LOOPBACK}:{port}",
    ]
    with running(argv, log, package.env) as process:
        wait_for_server(process, port, log)
        server = Prometheus(port)
        wait_until(lambda: server.get("/-/ready")[0] == HTTPStatus.OK, "Prometheus to be ready")
        yield server

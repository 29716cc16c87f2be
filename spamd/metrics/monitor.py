"""Takes the daemon's events, keeps the decision log, and serves /metrics."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from socketserver import BaseServer

from prometheus_client import CollectorRegistry, Metric, start_http_server

from spamd.cluster import site
from spamd.config import Config
from spamd.config.fields import DAY
from spamd.config.sockets import host_and_port
from spamd.errors import SpamdError, UnavailableError
from spamd.metrics.counters import Counters, dns_families
from spamd.metrics.decision_log import DecisionLog, LoggedDecision
from spamd.metrics.figures import Figures, costs_in_use, read_figures
from spamd.metrics.gauges import gauge, gauges_by, stored_gauges
from spamd.metrics.live import LOCK_SECONDS
from spamd.policy.costs import COSTS
from spamd.sender.findings import Health

# Stored figures are read afresh at each scrape while that is cheap. Past that, they are reused for long
# enough that reading them takes a hundredth of a core.
_CHEAP_SECONDS = 0.05
_REUSE_FACTOR = 100


class Monitor:
    def __init__(
        self, config: Config, clock: Callable[[], float] = time.time, fault_causes: Iterable[str] = ()
    ) -> None:
        self._config = config
        self._clock = clock
        self._counters = Counters(fault_causes)
        self._log = DecisionLog()
        self._model: str | None = None
        self._dns: Health | None = None
        self._server: BaseServer | None = None
        self._reading = threading.Lock()
        self._figures: Figures | None = None
        self._reuse_until = 0.0

    def decided(self, logged: LoggedDecision, seconds: float) -> None:
        self._counters.message(
            str(logged.taken), logged.decision.verdict != "unscored", seconds, logged.decision.rules
        )
        self._log.append(logged)

    def dns_health(self, health: Health) -> None:
        self._dns = health

    def passed(self, kind: str) -> None:
        self._counters.unfiltered(kind)

    def fault(self, cause: str) -> None:
        self._counters.fault(cause)

    def use_model(self, version: str | None) -> None:
        with self._reading:
            self._model, self._figures = version, None

    def flush(self) -> None:
        self._log.flush(self._config, self._clock())

    def serve(self) -> None:
        listen = self._config.metrics.listen
        if listen is None:
            return
        registry = CollectorRegistry()
        registry.register(self)
        host, port = host_and_port(listen)
        try:
            self._server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise UnavailableError(f"cannot serve metrics on {listen}: {error.strerror}") from None

    def configure(self, config: Config) -> None:
        moved = config.metrics.listen != self._config.metrics.listen
        with self._reading:
            self._config, self._figures = config, None
        if moved or self._server is None:
            self._stop_serving()
            self.serve()

    def close(self) -> None:
        self._stop_serving()
        self.flush()

    def _stop_serving(self) -> None:
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def collect(self) -> Iterator[Metric]:
        """Yield every metric. prometheus_client calls this at each scrape."""
        yield from self._counters.families()
        if self._dns:
            yield from dns_families(self._dns)
        yield gauge("model_loaded", "Whether the daemon has a model.", self._model is not None)
        yield gauges_by(
            ["version"], "model_info", "The model in use.", {self._model: 1} if self._model else {}
        )
        figures = self._stored_figures()
        stale_after = self._config.policy.stale_after_days * DAY
        if figures.manifest:
            # It counts from the newest label, which may be much older than the model.
            stale_after -= figures.manifest.created - figures.manifest.taught
        yield gauge("model_stale_after_seconds", "The age at which the model only tags.", stale_after)
        in_use = {cost: cost in costs_in_use(self._config) for cost in COSTS}
        yield gauges_by(["lambda"], "lambda_in_use", "1 if the site's profile acts at this cost.", in_use)
        yield from stored_gauges(figures, self._clock(), site.speaks_for_site(self._config, LOCK_SECONDS))
        if (waiting := site.unshared_messages(self._config)) is not None:
            yield gauge("unshared_messages", "Held mail that is only on this host's disk so far.", waiting)

    def _stored_figures(self) -> Figures:
        with self._reading:
            if self._figures is None or time.monotonic() >= self._reuse_until:
                with suppress(SpamdError, OSError):  # The daemon's own next flush reports it.
                    self.flush()
                timer = site.query_timer(self._config)
                started = timer()
                self._figures = read_figures(self._config, lambda: self._model, self._clock())
                cost = 0 if self._figures.problems else timer() - started
                self._reuse_until = time.monotonic() + (_REUSE_FACTOR * cost if cost > _CHEAP_SECONDS else 0)
            return self._figures

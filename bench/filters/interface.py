"""What every filter offers to the benchmarks, and the measuring that servers share."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from bench.milter_client import conversation, converse
from bench.usage import run_measured, tree_cpu, tree_pss

WARM_UP_MESSAGES = 50
SMALLEST_PROBABILITY = 1e-300

Request = TypeVar("Request")


class Cost(NamedTuple):
    """Of scoring mail, one message after another."""

    cpu_per_message: float
    latencies: list[float]
    pss: int
    yardstick: Sequence[float] = ()  # Another command's times, each taken right after one of `latencies`.


class Trained(NamedTuple):
    training_cpu: float
    log_odds: Callable[[Sequence[Path]], list[float]]
    costs: Callable[[Sequence[Path]], dict[str, Cost]]


def as_log_odds(probability: float) -> float:
    return math.log(max(probability, SMALLEST_PROBABILITY) / max(1 - probability, SMALLEST_PROBABILITY))


def server_cost(pids: Sequence[int], ask: Callable[[Request], object], requests: Sequence[Request]) -> Cost:
    for request in requests[:WARM_UP_MESSAGES]:
        ask(request)
    cpu_before = tree_cpu(*pids)
    latencies = []
    for request in requests:
        started = time.perf_counter()
        ask(request)
        latencies.append(time.perf_counter() - started)
    # Work that a server puts off, such as writing its log, counts too.
    time.sleep(1.5)
    return Cost((tree_cpu(*pids) - cpu_before) / len(requests), latencies, tree_pss(*pids))


def milter_cost(pids: Sequence[int], socket: str, files: Sequence[Path]) -> Cost:
    path = Path(socket.removeprefix("unix:"))
    conversations = [conversation(file.read_bytes()) for file in files]
    return server_cost(pids, lambda packets: converse(path, packets), conversations)


def command_cost(
    argv: Sequence[str | Path],
    files: Sequence[Path],
    statuses: Sequence[int],
    env: dict[str, str] | None = None,
    yardstick: Sequence[str] = (),
) -> Cost:
    """CPU and memory in bulk, start-up aside; latency with one run for each message."""
    singles, beside = [], []
    for file in files[:WARM_UP_MESSAGES]:
        singles.append(run_measured([*argv, file], statuses, env=env))
        if yardstick:
            beside.append(run_measured(yardstick).wall)
    bulk = min((run_measured([*argv, *files], statuses, env=env) for _ in range(3)), key=lambda run: run.cpu)
    start_up = min(run.cpu for run in singles)
    return Cost((bulk.cpu - start_up) / len(files), [run.wall for run in singles], bulk.peak_pss, beside)

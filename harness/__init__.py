"""Private servers and sample mail, shared by the tests, the demo and the benchmarks. Not installed."""

from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent

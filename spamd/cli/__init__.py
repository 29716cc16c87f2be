"""The commands: parse, call, print."""

import gc
import os

# Our arrays are small: a pool of BLAS threads only costs start-up time, memory and CPU.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# We make many short-lived objects and hardly any cycles.
gc.set_threshold(100_000)

"""How long these tests run: briefly and with a fixed seed, unless `make soak` says otherwise."""

import os

SEED = int(os.environ.get("SOAK_SEED", "1"))
SOAK_SECONDS = float(os.environ.get("SOAK_SECONDS", "0"))
CRASH_CYCLES = int(os.environ.get("SOAK_CRASHES", "3"))

"""Ordering without sleeps."""

import threading
import time

PATIENCE = 60  # Seconds before a wait fails: generous, because sanitized builds share few cores.


def wait_until(condition, what=None, timeout=PATIENCE):
    """Polls until condition() is true, and returns its value."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = condition.__code__
            place = f"the condition at {code.co_filename}:{code.co_firstlineno}"
            raise AssertionError(f"waited {timeout} s in vain for {what or place}")
        time.sleep(pause)
        pause = min(pause * 1.15, 0.1)
    return value


class Gate:
    """A barrier: threads wait() at it until the test opens it."""

    def __init__(self):
        self.arrivals = 0
        self._lock = threading.Lock()
        self._opened = threading.Event()

    def wait(self):
        with self._lock:
            self.arrivals += 1
        self._opened.wait()

    def await_arrivals(self, count=1):
        wait_until(lambda: self.arrivals >= count, f"{count} arrivals at the gate")

    def open(self):
        self._opened.set()

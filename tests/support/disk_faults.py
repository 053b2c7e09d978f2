"""Makes a node's disk calls fail or hang, by way of disk_faults.c.

faults = DiskFaults(tmp_path)
node = start_node(origin, env=faults.env)
rule = faults.add(node.disk, errno.EIO, "read,write")
"""

import itertools

from .node import BUILD
from .waiting import wait_until

LIBRARY = BUILD / "tests" / "disk_faults.so"
EVERY_CALL = "open,read,write,punch,sync,rename,remove,mkdir,stat,list"
HANG = -1  # Until the rule is removed. The rules of that time then decide about the call.
GARBLE = -2  # A read succeeds, with wrong bytes.


class DiskFaults:
    def __init__(self, folder):
        assert LIBRARY.exists(), f"{LIBRARY} is missing: run make test-programs"
        self._file = folder / "disk-faults"
        self._hits = folder / "disk-faults.hits"
        self._hits.touch()
        self._rules, self._ids = {}, itertools.count()
        self.env = {
            "LD_PRELOAD": str(LIBRARY),
            "DISK_FAULTS": str(self._file),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }

    def _save(self):
        draft = self._file.with_suffix(".new")
        draft.write_text("".join(f"{rule} {text}\n" for rule, text in self._rules.items()))
        draft.rename(self._file)

    def add(self, path, effect, calls=EVERY_CALL, after=0, times=-1):
        """Returns a rule for all paths that start with this one. The earliest that applies counts.

        effect is an errno, HANG, GARBLE, or 0 to count calls. Each process lets `after` calls pass,
        and then has the effect `times` times, or for ever.
        """
        rule = next(self._ids)
        self._rules[rule] = f"{calls} {effect} {after} {times} {path.resolve()}"
        self._save()
        return rule

    def remove(self, rule):
        del self._rules[rule]
        self._save()

    def clear(self):
        self._rules.clear()
        self._save()

    def hits(self, rule):
        """The call and the path of each time that the rule had its effect."""
        lines = (line.split(" ", 2) for line in self._hits.read_text().split("\n")[:-1])
        return [(call, path) for number, call, path in lines if int(number) == rule]

    def await_hit(self, rule):
        wait_until(lambda: self.hits(rule), "a disk call to meet the fault")

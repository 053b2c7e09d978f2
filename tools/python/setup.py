"""Builds libnearshard with the repository's Makefile, and puts it into the package."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

REPOSITORY = Path(__file__).resolve().parents[2]
MAKEFILE = REPOSITORY / "Makefile"
NEEDS = (
    "nearshard: building the C library failed. It needs make, a C compiler and pkg-config; on "
    "Debian: apt install build-essential pkg-config libcurl4-openssl-dev libjansson-dev "
    "libxxhash-dev libssl-dev libexpat1-dev"
)


class BuildWithLibrary(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        # A make that runs pip must not pass its own settings, such as SANITIZE, on to this one.
        unwanted = {"MAKEFLAGS", "MFLAGS", "SANITIZE"}
        environment = {name: value for name, value in os.environ.items() if name not in unwanted}
        with tempfile.TemporaryDirectory() as build:
            library = f"{build}/libnearshard.so"
            only_needed = "PACKAGES=$(LIBRARY_PACKAGES)"
            command = ["make", f"-j{os.cpu_count()}", f"BUILD={build}", only_needed, library]
            try:
                subprocess.run(command, cwd=REPOSITORY, env=environment, check=True)
            except (OSError, subprocess.CalledProcessError):
                sys.exit(NEEDS)
            self.copy_file(library, os.path.join(self.build_lib, "nearshard", "libnearshard.so"))


class HasNativeCode(Distribution):  # type: ignore[misc]
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):  # type: ignore[misc]
    """The library is called through ctypes, so it depends on the platform alone."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


if not MAKEFILE.exists():
    sys.exit("nearshard: build this package from within the repository, which has the C library")

setup(
    version=re.findall(r"^VERSION := (\S+)", MAKEFILE.read_text(), re.MULTILINE)[0],
    distclass=HasNativeCode,
    cmdclass={"build_py": BuildWithLibrary, "bdist_wheel": WheelForAnyPython},
)

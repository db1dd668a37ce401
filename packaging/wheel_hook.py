#!/usr/bin/env python3
"""Fills the wheel, for hatchling: the command, the library that MPIs load, the docs and the licences.

It runs `make PORTABLE=1`, unless the variable BUILT names a folder in which `make` has built them already.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMMAND = "bin/emx"
PROVIDER = "lib/libfabric/libemx-fi.so"
PLUGINS = "lib/emx-openmpi"
DOCS = ("share/doc/emx", "share/man")
OLDEST_GLIBC = 17


def glibc_needed(file: Path) -> int:
    """The least minor version of glibc 2 that can load the file."""
    with file.open("rb") as stream:
        sections = [section for section in ELFFile(stream).iter_sections() if isinstance(section, GNUVerNeedSection)]
        names = [need.name for section in sections for _, needs in section.iter_versions() for need in needs]
    return max([OLDEST_GLIBC, *(int(name.split(".")[1]) for name in names if name.startswith("GLIBC_2."))])


def replace_links(prefix: Path) -> None:
    """A wheel cannot hold links, and a copy would have state of its own. An empty library that needs the provider
    does what a link does, since `dlsym` searches what a library needs."""
    provider = prefix / PROVIDER
    for link in list((prefix / PLUGINS).iterdir()):
        link.unlink()
        flags = ["-Wl,--no-as-needed,-z,noexecstack,-rpath,$ORIGIN/../libfabric", f"-L{provider.parent}"]
        compiler = shlex.split(os.environ.get("CC", "cc"))
        subprocess.run([*compiler, "-shared", "-nostdlib", "-o", link, *flags, f"-l:{provider.name}"], check=True)


class Hook(BuildHookInterface[Any]):
    def dependencies(self) -> list[str]:
        return [] if os.environ.get("BUILT") else ["cargo-zigbuild==0.24.1", "ziglang==0.17.1"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            sys.exit("emx runs only on Linux")
        self.prefix = prefix = Path(tempfile.mkdtemp())
        make = ["make", "-C", self.root, "install", "PORTABLE=1", f"PREFIX={prefix}", "DESTDIR=", "LIBDIR="]
        if subprocess.run(
            make, env={**os.environ, "CARGO_ZIGBUILD_PYTHON_PATH": sys.executable}, check=False
        ).returncode:
            sys.exit("emx was not built. That takes Rust 1.89, make and a C compiler; a built wheel needs none of them")
        replace_links(prefix)
        glibc = max(glibc_needed(prefix / file) for file in (COMMAND, PROVIDER))
        build_data["tag"] = f"py3-none-manylinux_2_{glibc}_{platform.machine()}"
        build_data["pure_python"] = False
        build_data["shared_scripts"][str(prefix / COMMAND)] = "emx"
        files = [file for folder in (PLUGINS, *DOCS) for file in (prefix / folder).rglob("*") if file.is_file()]
        for file in (prefix / PROVIDER, *files):
            build_data["shared_data"][str(file)] = str(file.relative_to(prefix))

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.prefix)

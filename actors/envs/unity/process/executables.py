"""Reads a program's first bytes to find out whether this machine can run it."""

import platform
from pathlib import Path

_ELF_PROCESSORS = {3: "x86", 40: "arm", 62: "x86-64", 183: "arm64"}
_MACH_O_PROCESSORS = {7: "x86", 0x01000007: "x86-64", 0x0100000C: "arm64"}
_MACHINES = {"x86_64": "x86-64", "amd64": "x86-64", "aarch64": "arm64", "i386": "x86", "i686": "x86"}
_ALSO_RUNS = {("Linux", "x86-64"): "x86", ("macOS", "arm64"): "x86-64"}


def this_machine() -> tuple[str, str]:
    """This machine's operating system and processor."""
    machine = platform.machine().lower()
    return platform.system().replace("Darwin", "macOS"), _MACHINES.get(machine, machine)


def reason_not_runnable(program: Path) -> str | None:
    """A message that says why this machine cannot run the file and what to do, or None if it can."""
    try:
        with program.open("rb") as file:
            header = file.read(20)
    except OSError as error:
        return f"{program} cannot be read: {error.strerror}. Check its permissions."
    system, processor = this_machine()
    if header.startswith(b"#!") and system != "Windows":
        return None
    if header.startswith(b"PK\x03\x04"):
        return f"{program} is a zip archive. Unzip it and give the folder that it holds."
    built_for = _built_for(header)
    if built_for is None:
        return f"{program} is not a program. Give the Unity build's executable, or the folder that holds it."
    if built_for[0] != system:
        return f"{program} is a build for {built_for[0]}, but this is {system}. Get or make a {system} build."
    if built_for[1] not in (None, processor, _ALSO_RUNS.get((system, processor))):
        return (
            f"{program} is a build for {built_for[1]} processors, but this one is {processor}. "
            f"Get or make a build for {processor}, or train on another machine."
        )
    return None


def _built_for(header: bytes) -> tuple[str, str | None] | None:
    """The operating system that a program is for, and its processor if the header names only one."""
    if header.startswith(b"\x7fELF"):
        return "Linux", _ELF_PROCESSORS.get(int.from_bytes(header[18:20], "little"), "unknown")
    if header.startswith((b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")):
        return "macOS", _MACH_O_PROCESSORS.get(int.from_bytes(header[4:8], "little"), "unknown")
    if header.startswith(b"\xca\xfe\xba\xbe"):
        return "macOS", None
    if header.startswith(b"MZ"):
        return "Windows", None
    return None

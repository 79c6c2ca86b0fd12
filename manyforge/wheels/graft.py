"""Having auditwheel copy libraries into a wheel, and running it and patchelf.

auditwheel unpacks and recompresses all that it is given, so it gets a wheel of just the files that
need a copied library, uncompressed.
"""

import glob
import os
import platform
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from manyforge.errors import ForgeError, UnfitEnvironment
from manyforge.logs import Log
from manyforge.model.sonames import soname_number
from manyforge.wheels.dist_info import UNHASHED, Recorded, format_record
from manyforge.wheels.names import WheelName
from manyforge.wheels.wheel import data_scheme, install_path

# These open the rest of themselves by name at run time, which no dependency list shows.
_COMPANIONS = {
    "libcudnn.so.": r"libcudnn_\w+\.so\.{number}",
    "libnvrtc.so.": r"libnvrtc-builtins\.so\.\d+\.\d+",
}


def libs_folder(name: WheelName) -> str:
    return f"{name.name}.libs"


def companions(soname: str, file: Path) -> Iterator[Path]:
    """The files that must be bundled beside a library, under their own names."""
    for start, pattern in _COMPANIONS.items():
        if soname.startswith(start):
            wanted = pattern.format(number=soname_number(soname))
            beside = sorted(file.resolve().parent.iterdir())
            yield from (other for other in beside if re.fullmatch(wanted, other.name))


def graft(
    name: WheelName,
    files: Mapping[str, Path],
    libraries: Mapping[str, Path],
    *,
    leave_out: Iterable[str],
    scratch: Path,
    log: Log,
) -> dict[str, Path]:
    """Link `files` (by member) to copies of `libraries` (by soname); return what is new."""
    found, repaired, unpacked = (scratch / part for part in ("found", "repaired", "unpacked"))
    found.mkdir()
    for soname, file in libraries.items():
        (found / Path(soname).name).symlink_to(file.resolve())
    members = {_place(member): member for member in files}
    given = scratch / str(name)
    _pack(given, name, {place: files[member] for place, member in members.items()})
    # auditwheel takes only the tags of its own processor, but finds another by itself.
    tag = name.platforms[0] if name.platforms[0].endswith(platform.machine()) else "auto"
    options = ["--plat", tag, "--only-plat", "-z", "0", "-w", str(repaired)]
    options += [f"--exclude={glob.escape(soname)}" for soname in sorted(leave_out)]
    run_tool(
        ["auditwheel", "repair", *options, str(given)],
        doing=f"bundle {', '.join(sorted(libraries))}",
        env={"AUDITWHEEL_LD_LIBRARY_PATH": str(found), "TMPDIR": str(scratch)},
        log=log,
    )
    given.unlink()
    own = {f"{name.stem}.dist-info/{file}" for file in (*UNHASHED, "METADATA", "WHEEL")}
    result = {}
    with zipfile.ZipFile(next(repaired.glob("*.whl"))) as archive:
        for entry in archive.infolist():
            if not entry.is_dir() and entry.filename not in own:
                file = Path(archive.extract(entry, unpacked))
                file.chmod(0o644 if ".dist-info/" in entry.filename else 0o755)
                result[members.get(entry.filename, entry.filename)] = file
    shutil.rmtree(repaired)
    return result


def _place(member: str) -> str:
    """auditwheel refuses binaries in purelib, and takes a member's name for where it ends up."""
    return install_path(member) if data_scheme(member) in ("purelib", "platlib") else member


def _pack(target: Path, name: WheelName, files: Mapping[str, Path]) -> None:
    tags = "".join(f"Tag: {tag}\n" for tag in name.tags)
    texts = {
        "METADATA": f"Metadata-Version: 2.1\nName: {name.name}\nVersion: {name.version}\n",
        "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\n{tags}",
    }
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as archive:
        for place, file in files.items():
            archive.write(file, place)
        for file_name, text in texts.items():
            archive.writestr(f"{name.stem}.dist-info/{file_name}", text)
        # auditwheel looks for binaries among the files that RECORD lists.
        record = f"{name.stem}.dist-info/RECORD"
        archive.writestr(record, format_record(dict.fromkeys(files, Recorded("", "")), record))


def run_tool(
    argv: Sequence[str], *, doing: str, log: Log, env: Mapping[str, str] | None = None
) -> None:
    # The tools beside this interpreter come first: a project's requirements can bring others.
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)))
    if shutil.which(argv[0], path=path) is None:
        raise UnfitEnvironment(
            f"{argv[0]} is needed to {doing}, and is not on PATH",
            next_step=f"pip install {argv[0]}",
        )
    # What a build sets for its own interpreter is not meant for auditwheel's.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("PYTHONHOME", "PYTHONPATH")
    }
    done = subprocess.run(
        argv,
        env={**inherited, "PATH": path, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    lines = done.stdout.decode(errors="replace").strip().splitlines()
    for line in lines:
        log(line)
    if done.returncode:
        reason = lines[-1] if lines else f"exit status {done.returncode}"
        raise ForgeError(
            f"{argv[0]} failed to {doing}: {reason}", next_step="see its output in the job's log"
        )

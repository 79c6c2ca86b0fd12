"""A project that today's build back end refuses, and the releases that may accept it."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

# The newest release before each of these days, from PyPI's times of upload.
_DAYS = ("2023-07", "2024-01", "2024-07", "2025-01", "2025-07", "2026-01", "2026-07")
_RELEASES = {
    "setuptools": "68.0.0 69.0.3 70.1.1 75.6.0 80.9.0 80.9.0 82.0.1",
    "scikit-build-core": "0.4.7 0.7.0 0.9.8 0.10.7 0.11.5 0.11.6 0.12.2",
    "meson-python": "0.13.2 0.15.0 0.16.0 0.17.1 0.18.0 0.18.0 0.20.0",
    "hatchling": "1.18.0 1.21.0 1.25.0 1.27.0 1.27.0 1.28.0 1.30.1",
    "flit-core": "3.9.0 3.9.0 3.9.0 3.10.1 3.12.0 3.12.0 3.12.0",
    "poetry-core": "1.6.1 1.8.1 1.9.0 1.9.1 2.1.3 2.2.1 2.4.1",
    "pdm-backend": "2.1.2 2.1.8 2.3.1 2.4.3 2.4.4 2.4.6 2.4.9",
}
BACKENDS = tuple(_RELEASES)
# What a back end prints by itself, and a script's error for a part of setuptools that has gone.
_MESSAGES = {
    "setuptools": r"configuration error: |error in \S+ setup command: "
    r"|(No module named|cannot import name '\w+' from) '(setuptools|distutils)\."
    r"|cannot import name '\w+' from '(setuptools|distutils)'"
    r"|(unexpected keyword argument|has no attribute|KeyError:) 'dry_run'",
    "scikit-build-core": r"ERROR: (Use \S+ instead of|Cannot set |Unrecognized options in pypro)",
    "meson-python": r"meson-python: error: (Field|Unknown conf|Config|\"project\.)",
}
_FRAME = re.compile(r'^\s*File "(.+)", line \d+', re.MULTILINE)
_EXCEPTION = re.compile(
    r"^\s*(?:[\w.]*Config\w*Error|ValueError|TypeError|AssertionError): .*", re.MULTILINE
)


@dataclass(frozen=True)
class Refusal:
    backend: str
    reason: str

    def older_releases(self, epoch: int) -> list[str]:
        """Requirements, from the release of the project's day backwards, and then forwards.

        Some back ends give every file of an sdist one early date.
        """
        day = f"{datetime.fromtimestamp(epoch, UTC):%Y-%m}"
        versions, count = _RELEASES[self.backend].split(), sum(start <= day for start in _DAYS) + 1
        in_order = (*reversed(versions[:count]), *versions[count:])
        return [f"{self.backend}<={version}" for version in dict.fromkeys(in_order)]


def is_raised_by_the_project(error: str) -> bool:
    return any("site-packages/" not in frame for frame in _FRAME.findall(error)[-1:])


def refusal_in(error: str) -> Refusal | None:
    for backend, message in _MESSAGES.items():
        if found := re.search(rf"^.*(?:{message})(?s:.*)", error, re.MULTILINE):
            return Refusal(backend, found[0].strip())
    frames, exceptions = _FRAME.findall(error), _EXCEPTION.findall(error)
    for backend in _RELEASES if frames and exceptions else ():
        folder = "mesonpy" if backend == "meson-python" else backend.replace("-", "[_/]")
        if re.search(rf"site-packages/{folder}/", frames[-1]):
            return Refusal(backend, exceptions[-1].strip())
    return None

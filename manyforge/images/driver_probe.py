"""Test that a container can open the GPU's driver. It starts even if it cannot."""

# Takes the folder of the devices. A pattern finds even a device that SELinux hides from `test -e`.
OPEN_DRIVER = """
shopt -s nullglob
for device in "$1"/{nvidiact[l],dx[g],nvma[p]}; do : <> "$device"; done 2>&1
"""


def driver_problem(output: str) -> str | None:
    lines = [line.strip() for line in output.splitlines() if line.startswith("probe:")]
    if not lines:
        return None
    return (
        f"{': '.join(lines[0].split(': ')[-2:])}; under SELinux, allow it on the daemon's machine "
        "with `sudo setsebool -P container_use_devices true`"
    )

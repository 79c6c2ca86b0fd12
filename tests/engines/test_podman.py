"""The layered example, through the socket of a Podman that keeps all it has in one folder."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.helpers import manyforge, write_files
from tests.install_tools import PODMAN
from tests.run.projects import example, run, statuses, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive, pytest.mark.timeout(3600)]


def settings(home):
    fuse = shutil.which("fuse-overlayfs")  # for a machine that is itself a container
    return {
        "containers.conf": f"""
            [containers]
            netns = "host"
            [engine]
            cgroup_manager = "cgroupfs"
            events_logger = "file"
            lock_type = "file"
            runtime = "runc"
            tmp_dir = "{home}/tmp"
            [network]
            network_config_dir = "{home}/networks"
        """,
        "storage.conf": f"""
            [storage]
            driver = "overlay"
            graphroot = "{home}/root"
            runroot = "{home}/run"
            [storage.options.overlay]
            mount_program = "{fuse or ""}"
        """,
        ".config/containers/policy.json": (PODMAN / "etc/containers/policy.json").read_bytes(),
    }


@pytest.fixture
def podman():
    """The variables that lead manyforge to it."""
    with tempfile.TemporaryDirectory(prefix="podman") as folder:  # a socket's path must be short
        home = write_files(Path(folder), settings(folder))
        own = os.environ | {
            "HOME": folder,
            "PATH": f"{PODMAN}/bin:{PODMAN}/usr/bin:{os.environ['PATH']}",
            "CONTAINERS_CONF_OVERRIDE": f"{home}/containers.conf",
            "CONTAINERS_STORAGE_CONF": f"{home}/storage.conf",
        }
        address = f"unix://{home}/socket"
        with subprocess.Popen(["podman", "system", "service", "-t0", address], env=own) as service:
            try:
                wait_until((home / "socket").exists, service)
                yield {"DOCKER_HOST": address, "MANYFORGE_NETWORK": "host"}
            finally:
                service.terminate()


def test_images_are_made_used_listed_and_pruned(podman, tmp_path):
    assert "Podman" in manyforge("doctor", env=podman).stdout
    folder = example("layered", tmp_path / "layered")
    run(folder, "--no-jax", "--python", "3.12", env=podman)
    assert statuses(folder) == dict.fromkeys(["common", "torch", "paddle_cp312"], "built")
    assert "manyforge-build:cu124" in manyforge("image", "list", env=podman).stdout
    manyforge("image", "prune", "--all", env=podman)
    assert "manyforge-" not in manyforge("image", "list", env=podman).stdout

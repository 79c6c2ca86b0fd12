import subprocess

from manyforge.images.driver_probe import OPEN_DRIVER, driver_problem


def probed(devices):
    command = ["bash", "-c", OPEN_DRIVER, "probe", devices]
    return driver_problem(subprocess.run(command, capture_output=True, text=True).stdout)


def test_a_driver_that_is_there_but_does_not_open_is_no_gpu(tmp_path):
    (tmp_path / "dxg").touch()
    assert probed(tmp_path) is None
    (tmp_path / "nvidiactl").mkdir()  # root opens a file whatever its mode, but not a folder
    assert probed(tmp_path).startswith(f"{tmp_path}/nvidiactl: ")
    assert "container_use_devices" in probed(tmp_path)

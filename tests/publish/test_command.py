import pytest

from tests.helpers import manyforge
from tests.publish.helpers import cell, plain

pytestmark = pytest.mark.slow


def test_results_go_to_standard_output_and_progress_to_standard_error(house, bucket):
    flags = ["--endpoint-url", bucket.endpoint, "--base-url", "https://w.example"]
    done = manyforge("publish", house(cell()), bucket.url, *flags, "--layout", "flat")
    assert done.stdout.splitlines()[1:] == [
        "  torch-2.5.1_cu124/demo-1.0+pt25cu124-py3-none-any.whl",
        "",
        "# torch-2.5.1_cu124",
        "pip install demo==1.0+pt25cu124 torch==2.5.1"
        " --find-links https://w.example/torch-2.5.1_cu124.html",
        "",
        "landing page: https://w.example/index.html",
    ]
    assert "uploading: 1 file, " in done.stderr


def test_an_incomplete_wheelhouse_fails_until_partial_is_given(house, folder):
    wheelhouse = house(cell(), plain(id="broken"))
    assert "--partial" in manyforge("publish", wheelhouse, folder.url, expect=1).stderr
    done = manyforge("publish", wheelhouse, folder.url, "--dry-run", env={"MANYFORGE_PARTIAL": "1"})
    assert done.stdout.startswith("would upload: 1")
    assert not folder.path.exists()


def test_a_folder_without_a_manifest_is_wrong_usage(tmp_path, folder):
    assert "not a wheelhouse" in manyforge("publish", tmp_path, folder.url, expect=2).stderr

import os

import pytest

from manyforge.host import host_access
from tests.helpers import write_files


@pytest.fixture(autouse=True)
def bare_host(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("PIP_", "UV_", "CONDA", "MAMBA")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def test_a_proxy_is_given_in_both_spellings_and_its_password_is_a_secret(monkeypatch):
    proxy = "http://me:made%2Fup-word@proxy.invalid:3128"
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    access = host_access()
    assert access.env["https_proxy"] == access.env["HTTPS_PROXY"] == proxy
    assert set(access.secrets) == {"made%2Fup-word", "made/up-word"}
    assert "up-word" not in access.masked(f"refused: made/up-word at {proxy}")


def test_the_index_in_pips_file_also_serves_uv(tmp_path):
    settings = (
        "[global]\nindex-url = https://a.invalid/simple\nextra_index_url =\n https://b.invalid\n"
    )
    write_files(tmp_path, {"config/pip/pip.conf": settings.encode()})
    env = host_access().env
    assert env["PIP_INDEX_URL"] == env["UV_DEFAULT_INDEX"] == "https://a.invalid/simple"
    assert env["PIP_EXTRA_INDEX_URL"] == env["UV_EXTRA_INDEX_URL"] == "https://b.invalid"


def test_the_index_in_uvs_file_also_serves_pip(tmp_path):
    write_files(tmp_path, {"config/uv/uv.toml": '[[index]]\nurl="https://u.invalid"\ndefault=true'})
    assert host_access().env["PIP_INDEX_URL"] == "https://u.invalid"


def test_uvs_extra_indexes_links_and_pip_table_are_read(tmp_path):
    settings = """
        index-url = "https://top.invalid"
        find-links = ["https://links.invalid"]
        [pip]
        index-url = "https://pip.invalid"
        extra-index-url = ["https://a.invalid", "https://b.invalid"]
    """
    write_files(tmp_path, {"config/uv/uv.toml": settings})
    env = host_access().env
    assert env["PIP_INDEX_URL"] == "https://pip.invalid"
    assert env["PIP_EXTRA_INDEX_URL"] == "https://a.invalid https://b.invalid"
    assert env["PIP_FIND_LINKS"] == "https://links.invalid"


def test_a_variable_outranks_a_file_of_either_tool(tmp_path, monkeypatch):
    write_files(tmp_path, {"config/uv/uv.toml": 'index-url="https://file.invalid"'})
    monkeypatch.setenv("PIP_INDEX_URL", "https://variable.invalid")
    assert host_access().env["UV_DEFAULT_INDEX"] == "https://variable.invalid"


def test_folders_of_the_host_are_not_passed_on(monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", "/srv/wheels file:///srv/more https://w.invalid/?a=b")
    monkeypatch.setenv("PIP_CACHE_DIR", "/srv/cache")
    env = host_access().env
    assert env["UV_FIND_LINKS"] == "https://w.invalid/?a=b"
    assert "/srv" not in str(env)


def test_a_conda_mirror_is_read_from_condarc_and_its_token_is_a_secret(tmp_path):
    write_files(tmp_path, {".condarc": "channel_alias: 'https://m.invalid/t/made-up-token/get'\n"})
    access = host_access()
    assert access.env["CONDA_CHANNEL_ALIAS"] == "https://m.invalid/t/made-up-token/get"
    assert access.secrets == ("made-up-token",)


def test_damaged_files_of_other_tools_are_passed_over(tmp_path):
    names = ("config/pip/pip.conf", "config/uv/uv.toml", ".condarc")
    before = host_access()
    write_files(tmp_path, dict.fromkeys(names, b"\xff[[="))
    assert host_access() == before


def test_the_chosen_ca_bundle_is_named_by_its_path_in_the_container(tmp_path, monkeypatch):
    write_files(tmp_path, {"company.pem": "made up"})
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "company.pem"))
    access = host_access()
    assert access.ca_bundle == tmp_path / "company.pem"
    assert access.ca_env("/ca.pem")["PIP_CERT"] == "/ca.pem"
    assert str(tmp_path) not in str(access.env)

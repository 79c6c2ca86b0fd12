import re
import zipfile
from dataclasses import replace

import pytest

from manyforge.diagnosis.advice import parts_of
from manyforge.diagnosis.build_checks import check_build, cure_for_build, lines_to_check
from manyforge.model.build_checks import BUILD_CHECKS, Observed
from manyforge.run.steps.leaks import leaks_in, secrets_of
from tests.helpers import REPOSITORY, make_job

BUILD = make_job().build
PAGE = (REPOSITORY / "docs/interventions.md").read_text()


def found(log="", sources=(), ignore=(), build=BUILD, **seen):
    observed = Observed(log_lines=lines_to_check(log.splitlines()), **seen)
    findings = check_build(
        observed, replace(make_job(ignore_checks=tuple(ignore)), build=build), sources
    )
    return [(finding.check, finding.severity) for finding in findings]


def test_the_manual_has_every_check_and_every_intervention():
    assert re.findall(r"(?m)^### (\S+)", PAGE) == list(BUILD_CHECKS)
    code = "".join(path.read_text() for path in (REPOSITORY / "manyforge").rglob("*.py"))
    names = re.findall(r"`([\w-]+)`", "".join(re.findall(r"(?m)^\| (`.*?) \|", PAGE)))
    assert len(names) >= 14
    assert [name for name in names if f'"{name}"' not in code] == []


@pytest.mark.parametrize(
    ("log", "severity"),
    [
        ("_MissingDynamic: `scripts` defined outside of `pyproject.toml` is ignored.", "error"),
        ("UserWarning: Unknown distribution option: 'cffi_modules'", "error"),
        ("UserWarning: Unknown distribution option: 'install_require'", "error"),
        ("`install_requires` overwritten in `pyproject.toml` (dependencies)", "warning"),
        ("_MissingDynamic: `license` defined outside of `pyproject.toml` is ignored.", None),
        ("UserWarning: Unknown distribution option: 'tests_require'", None),
    ],
)
def test_only_a_dropped_field_that_the_wheel_needs_is_an_error(log, severity):
    assert found(log) == ([("dropped-metadata", severity)] if severity else [])


@pytest.mark.parametrize(("extra", "severity"), [("testing", "warning"), ("triton", "error")])
def test_a_dropped_extra_is_an_error_unless_it_is_for_developers(extra, severity):
    log = f"""
        `optional-dependencies` defined outside of `pyproject.toml` is ignored.
        `optional-dependencies = {{'docs': ['sphinx'], '{extra}': ['a']}}`
    """
    assert found(log) == [("dropped-metadata", severity)]


def test_dependencies_that_the_settings_put_back_are_not_lost():
    log = "`dependencies` defined outside of `pyproject.toml` is ignored.\n `dependencies = ['a']`"
    assert found(log) == [("dropped-metadata", "error")]
    assert found(log, build=replace(BUILD, wheel=replace(BUILD.wheel, dependencies=("A",)))) == []


@pytest.mark.parametrize(
    ("log", "sources", "severities"),
    [
        ("", ["src/a.cu"], ["error"]),
        ("", ["tests/a.c"], ["warning"]),
        ("", ["src/a.cu", "vendor/liba.so"], ["warning"]),
        ("/opt/llvm/bin/clang -O2 -c src/a.cu", ["src/a.cu"], []),
    ],
)
def test_a_wheel_that_nothing_compiled_is_an_error_only_beside_sources(log, sources, severities):
    findings = found(log, sources, not_compiled=("demo/liba.so",))
    assert findings == [("not-compiled", severity) for severity in severities]


def test_the_cure_for_a_downloaded_wheel_is_the_switch_that_was_found_and_not_set():
    seen = Observed(not_compiled=("demo/liba.so",), unset_switches={"LIB_FORCE_BUILD": "TRUE"})
    (error,) = check_build(seen, make_job(), ["a.cu"])
    assert cure_for_build([error], ()).endswith('env = { LIB_FORCE_BUILD = "TRUE" }')


def test_an_extension_that_another_compiler_failed_on_is_known_from_the_log():
    log = 'warning: build_ext: building extension "demo._fast" failed: command failed'
    assert found(log) == [("failed-compile", "error")]
    assert found(log, ignore=["failed-compile"]) == []
    (error,) = check_build(Observed(log_lines=(log,)), make_job(), ())
    assert cure_for_build([error], ["size"]).endswith('ignore-checks = ["size", "failed-compile"]')


def test_an_extension_that_went_to_an_absolute_path_is_named():
    log = "-- Installing: /usr/local/demo/_ext.so\n-- Installing: /tmp/x/wheel/platlib/_own.so"
    assert found(log, not_packed=("_ext.so", "_own.so")) == [("installed-outside", "error")]


@pytest.mark.parametrize(
    ("name", "value", "is_leak"),
    [
        ("LICENCE", "made-up-8f3Kq01zPw", True),
        ("DB_PASSWORD", "hunter22", True),
        ("INDEX", "https://me:made-up@example.invalid/simple", True),
        ("BUILD_TYPE", "Release", False),
        ("PRETEND_VERSION", "1.2.3.dev20+gabcdef1", False),
        ("CUDA_HOME", "/usr/local/cuda-12.4", False),
        ("CI_SHA", "a1" * 20, False),
    ],
)
def test_a_secret_is_found_anywhere_in_a_member(tmp_path, name, value, is_leak):
    with zipfile.ZipFile(wheel := tmp_path / "a.whl", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/lib.so", b"\xff" * 4090 + value.encode() + bytes(100))
        archive.writestr("a/clean.py", "made-up = 1")
    leaks = leaks_in(wheel, secrets_of(BUILD, {name: value}, "a1" * 20))
    assert list(leaks) == (["a/lib.so"] if is_leak else [])


def test_one_paste_covers_every_check_that_failed():
    log = "_MissingDynamic: `scripts` defined outside of `pyproject.toml` is ignored."
    seen = Observed(log_lines=lines_to_check([log]), native={"a.cpp": "-march=native"})
    _, settings = parts_of(cure_for_build(check_build(seen, make_job(), ()), ()))
    assert settings.keys() == {"before-build", "ignore-checks"}
    assert settings["ignore-checks"] == ["dropped-metadata"]

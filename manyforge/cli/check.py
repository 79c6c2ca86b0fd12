"""`manyforge check`: static checks of wheels, sdists and archives of libraries."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from manyforge.cli import options
from manyforge.cli.options import parsed, require_files
from manyforge.cli.output import print_json
from manyforge.errors import UsageError, some_of
from manyforge.model.results import FileReport

_SHOWN_PER_CHECK = 20


def command(
    files: Annotated[
        list[Path],
        typer.Argument(help="Wheels, sdists, or zip or tar files of libraries.", metavar="FILE..."),
    ],
    format: Annotated[
        options.TextOrJson, options.flag("format", "How to print the findings.")
    ] = options.TextOrJson.text,
    gpu_archs: Annotated[
        options.Many,
        options.flag("gpu-archs", "GPUs to require code for, as 9.0+PTX,gfx942.", "ARCHS"),
    ] = None,
    max_size: Annotated[
        str | None, options.flag("max-size", "Fail a larger file, as 100MB.", "SIZE")
    ] = None,
    ignore: Annotated[
        options.Many, options.flag("ignore", "Leave out this check.", "CHECK")
    ] = None,
    pypi: Annotated[bool, options.flag("pypi", "Fail what PyPI would refuse.")] = False,
) -> None:
    """Find what would break the install, import or upload of a file. Needs no Docker."""
    from manyforge.accelerators import parse_gpu_arch
    from manyforge.checks.run import check_file, require_check_names
    from manyforge.model.expected import Expected
    from manyforge.settings.values import parse_size

    archs = [
        parsed("--gpu-archs", parse_gpu_arch, arch) for arch in options.split_commas(gpu_archs)
    ]
    expected = Expected(
        gpu_archs=tuple(archs),
        needs_device_code=bool(archs),
        max_size=None if max_size is None else parsed("--max-size", parse_size, max_size),
        ignore=options.split_commas(ignore),
        for_pypi=pypi,
    )
    require_check_names(expected.ignore)
    require_files(files)
    reports, wheels = [], tuple(file for file in files if file.suffix == ".whl")
    for file in files:
        reports.append(check_file(file, replace(expected, released_with=wheels)))
        if format is options.TextOrJson.text:
            print("\n".join(_lines(reports[-1])), flush=True)
    if format is options.TextOrJson.json:
        print_json({"files": [asdict(report) for report in reports]})
    for folder in sorted(
        {file.parent for file in files if (file.parent / "manifest.json").exists()}
    ):
        from manyforge.cli.summary import say_faults
        from manyforge.wheelhouse.folder import Wheelhouse

        with suppress(UsageError):  # it may be another tool's manifest
            say_faults(Wheelhouse(folder))
    if any(report.errors for report in reports):
        raise typer.Exit(1)


def _lines(report: FileReport) -> Iterable[str]:
    from manyforge.checks.grouping import grouped

    findings = grouped(report.findings)
    counts = {"error": len(report.errors), "warning": len(findings) - len(report.errors)}
    summary = ", ".join(
        f"{count} {word}{'s' * (count != 1)}" for word, count in counts.items() if count
    )
    yield f"{report.file}: {summary or ('no findings' if report.not_checked else 'ok')}"
    if report.gpu_archs or report.ptx_archs:
        yield f"  machine code: {', '.join(report.gpu_archs) or 'none'}"
        yield f"  PTX: {', '.join(report.ptx_archs) or 'none'}"
        yield from _by_member(report)
    if report.not_checked:
        yield f"  not checked, for this system: {', '.join(report.not_checked)}"
    groups: dict[str, list[str]] = {}
    for finding in sorted(findings, key=lambda finding: finding.severity):
        text = f"{finding.path}: {finding.message}" if finding.path else finding.message
        groups.setdefault(f"  {finding.severity} [{finding.check}]", []).append(text)
    for lead, texts in groups.items():
        yield from (f"{lead} {text}" for text in texts[:_SHOWN_PER_CHECK])
        if len(texts) > _SHOWN_PER_CHECK:
            yield f"{lead} and {len(texts) - _SHOWN_PER_CHECK} more; --format json lists them all"


def _by_member(report: FileReport) -> list[str]:
    """List each member's architectures, unless all members have the same."""
    members: dict[str, list[str]] = {}
    for member in report.gpu_members:
        archs = ", ".join([*member.gpu_archs, *(f"{arch} PTX" for arch in member.ptx_archs)])
        members.setdefault(archs, []).append(member.path)
    lines = [f"    {some_of(paths, 3)}: {archs}" for archs, paths in members.items()]
    more = [f"    and {len(lines) - _SHOWN_PER_CHECK} more"] * (len(lines) > _SHOWN_PER_CHECK)
    return lines[:_SHOWN_PER_CHECK] + more if len(lines) > 1 else []

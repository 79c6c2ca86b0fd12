"""What the job changes in an nvcc call: the architectures, and the size of the device code."""

import os
from collections.abc import Iterable, Iterator, Sequence

from manyforge.compilers.cache.digests import read_bytes
from manyforge.compilers.call_log import note, note_intervention
from manyforge.compilers.config import PRETEND_GPU_HEADER, PRETENDED_PROPERTIES, Config
from manyforge.compilers.driver.command import FLAG_VARIABLES, Option, sources_in
from manyforge.compilers.patterns import pattern

_ARCH_OPTIONS = ("-arch", "-code", "-gencode")
_NATIVE = Option("-arch", "native")
# With these, nvcc takes only one architecture.
_FOR_ONE = {"-E", "-ptx", "-cubin", "-optix-ir"}
_NAMES_COMPRESSION = pattern(r"-compress-mode|-no-compress|-compress[=, ]+false")
_LINE_TABLES = ("-lineinfo", "--generate-line-info", "-generate-line-info")
_SOURCE_IN_PTX = ("-src-in-ptx", "--source-in-ptx")  # without line tables, nvcc warns of it
_MAKES_NO_CODE = {"-E", "-M", "-MM", "-dryrun"}
_CODE = pattern(r"(sm|lto|compute)_(\d+[af]?)")
_QUOTED_INCLUDE = pattern(rb'#\s*include\s*"([^"\0]+)"')
_MESON_PROBE = pattern(r"/meson-private/|(^|/)testfile\.cu$")


def _plain(targets: Iterable[str]) -> set[str]:
    return {target.rstrip("af") for target in targets}


def named_targets(options: Sequence[Option]) -> list[str]:
    """As `80` or `90a`: those that get machine code or, if none does, those that get PTX."""
    values = [value or "" for name, value in options if name in _ARCH_OPTIONS]
    if sets := [value for value in values if value in ("all", "all-major", "native")]:
        return sets
    codes = _CODE.findall(" ".join(values))
    machine_code = [target for kind, target in codes if kind != "compute"]
    return list(dict.fromkeys(machine_code or [target for _, target in codes]))


def _job_options(config: Config, options: Sequence[Option]) -> list[Option]:
    names = {name for name, _ in options}
    # Code that was written for `90a` may not compile for `90`, and runs on the same GPU.
    suffixed = {
        target.rstrip("af"): target for target in named_targets(options) if target[-1] in "af"
    }
    targets = [suffixed.get(target, target) for target in config.gpu_targets]
    if names & _FOR_ONE:
        return [Option("-arch", f"sm_{targets[0]}")]
    keeps_lto = any("lto_" in (value or "") for name, value in options if name in _ARCH_OPTIONS)
    kind = "lto" if keeps_lto or ("-dlto" in names and sources_in(options)) else "sm"
    return [
        *(Option("-gencode", f"arch=compute_{target},code={kind}_{target}") for target in targets),
        *(
            Option("-gencode", f"arch=compute_{target},code=compute_{target}")
            for target in config.gpu_ptx
        ),
    ]


def _replaced(config: Config, options: Sequence[Option], old: Sequence[Option]) -> list[Option]:
    new = _job_options(config, options)
    if any("lto_" in (value or "") for _, value in new) and sources_in(options):
        old = [*old, Option("-dlto")]  # nvcc refuses it beside `code=lto_80`
    return [*(option for option in options if option not in old), *new]


def _looks_for_gpus(options: Sequence[Option], probe: bool) -> bool:
    """Whether the program is only run during the build, and so may be told anything."""
    sources = sources_in(options)
    identifies_compiler = any("CompilerId" in source for source in sources)
    is_run = (probe and not identifies_compiler) or Option("-run") in options
    return is_run and any(source.endswith(".cu") for source in sources)


def _with_own_headers(sources: Sequence[str]) -> Iterator[bytes]:
    """The text of each source, and of the headers beside it that it includes. CMake's has one."""
    paths = list(map(os.path.realpath, sources))
    for path in filter(os.path.isfile, paths):  # the list grows meanwhile
        yield (text := read_bytes(path))
        for name in map(os.fsdecode, _QUOTED_INCLUDE.findall(text)):
            if (header := os.path.realpath(f"{os.path.dirname(path)}/{name}")) not in paths:
                paths.append(header)


def _pretending(config: Config, sources: Sequence[str]) -> list[Option]:
    """Libraries' headers need the real `cudaDeviceProp`, so only a file that asks gets ours."""
    asks = any(b"cudaGetDeviceProperties" in text for text in _with_own_headers(sources))
    header = Option("-include", f"{config.work}/{PRETEND_GPU_HEADER}")
    return [header, Option("-D", PRETENDED_PROPERTIES.upper())] if asks else [header]


def _note_sources(config: Config, name: str, options: Sequence[Option], probe: bool) -> None:
    for source in () if probe else sources_in(options):
        note_intervention(config.work, name, source)


def _kernels_in(options: Sequence[Option]) -> list[str]:
    files = [
        file for file in sources_in(options) if file.endswith(".cu") or ("-x", "cu") in options
    ]
    return [file for file in files if not _MESON_PROBE.search(file)]


def _may_choose_compression(options: Sequence[Option]) -> bool:
    """A response file or a variable that is still there could not be read into the options."""
    words = [*(f"{name} {value}" for name, value in options), *map(os.getenv, FLAG_VARIABLES)]
    has_unread_file = any(name == "-optf" or (value or "")[:1] == "@" for name, value in options)
    return has_unread_file or any(map(_NAMES_COMPRESSION.search, filter(None, words)))


def _compressed(config: Config, options: list[Option]) -> list[Option]:
    """A link gets the mode too, since it is what packs relocatable code."""
    if dict(options).keys() & {*_FOR_ONE, *_MAKES_NO_CODE} or _may_choose_compression(options):
        return options
    for kernel in _kernels_in(options):
        note_intervention(config.work, "compressed-kernels", kernel)
    return [*options, Option("-compress-mode", "size")]


def _without_line_tables(config: Config, options: list[Option]) -> list[Option]:
    kept = []
    for name, value in options:
        if value and name in ("-Xptxas", "--ptxas-options"):
            if rest := [word for word in value.split(",") if word not in _LINE_TABLES]:
                kept.append(Option(name, ",".join(rest)))
        elif name not in (*_LINE_TABLES, *_SOURCE_IN_PTX):
            kept.append(Option(name, value))
    for kernel in _kernels_in(options) if kept != options else ():
        note_intervention(config.work, "no-line-tables", kernel)
    return kept


def for_the_job(config: Config, options: Sequence[Option], probe: bool) -> list[Option]:
    """The options that nvcc gets."""
    options = _for_its_gpus(config, options, probe)
    if config.strip and not probe:
        options = _without_line_tables(config, options)
    return _compressed(config, options) if config.compress and not probe else options


def _for_its_gpus(config: Config, options: Sequence[Option], probe: bool) -> list[Option]:
    """A call for other architectures than the job's is noted."""
    options = list(options)
    if not config.gpu_targets:
        return options
    names = {name for name, _ in options}
    own = [option for option in options if option.name in _ARCH_OPTIONS]
    # CMake learns nvcc's default architecture from a probe that names none.
    if config.force_gpu_archs and not names & _FOR_ONE and (own or not probe):
        options = _replaced(config, options, own)
        _note_sources(config, "forced-gpu-archs", options, probe)
    elif _NATIVE in options and (config.pretend_gpu or config.force_gpu_archs):
        options = _replaced(config, options, [_NATIVE])
        _note_sources(config, "pretended-gpus", options, probe)
    if config.pretend_gpu and _looks_for_gpus(options, probe):
        options += _pretending(config, sources_in(options))
    kernels = _kernels_in(options)
    targets = named_targets(options)
    is_shipped = kernels and not probe and not names & {*_FOR_ONE, *_MAKES_NO_CODE, "-run"}
    if is_shipped and _plain(targets) != _plain(config.gpu_targets):
        note(config.work, other_targets=targets, file=os.path.basename(kernels[0]))
    return options

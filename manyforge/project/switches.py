"""What a project leaves off unless it is told otherwise: CUDA, or compiling at all."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from manyforge.project.cmake import CMakeCall, CMakeOptions, Define, is_true
from manyforge.project.fact import Fact
from manyforge.project.layout import is_side
from manyforge.project.metadata import Package
from manyforge.project.scripts import Script, called, text_of
from manyforge.project.tags import cargo_features
from manyforge.settings.fields import as_list
from manyforge.toml_file import table_at

_VERB = "(?:FORCE|USE|WITH|BUILD|BUILD_WITH|ENABLE|COMPILE|KEEP)"
_PART = "(?:_(?:BUILD|OPS|KERNELS|EXT|EXTENSIONS?))?"
_TURNS_ON = (
    rf"{_VERB}_(?:CUDA|GPU){_PART}|(?:CUDA|CPP)_EXT"
    r"|FORCE_(?:BUILD|COMPILE|SOURCE(?:_BUILD)?)|(?:BUILD|INSTALL)_FROM_SOURCE"
)
_TURNS_OFF = rf"(?:NO|SKIP|DISABLE|WITHOUT)_CUDA{_PART}|CPU_ONLY|ONLY_CPU|USE_PRE(?:BUILT|COMPILED)"
_SWITCH = re.compile(rf"(?P<prefix>\w+_)??(?:(?P<on>{_TURNS_ON})|{_TURNS_OFF})")
_NEGATED = re.compile(r"(^|_)(NO|NOT|DONT|SKIP|DISABLE|EXCLUDE|WITHOUT|ONLY)_")
_LONGEST_NAME = 100
_OPPOSITES = {"1": "0", "true": "false", "on": "off", "yes": "no", "y": "n"}
_CUDA_OPTION = re.compile(r"(?i)(\w+[_-])?(cuda|(use|with|enable|build)[_-]gpu)")
_OF_EXTRAS = re.compile(r"(?i)TEST|EXAMPLE|SAMPLE|BENCH|DOCS?\b|TORCH")
_OTHER_WAYS = re.compile(r"(?i)nvcc|CUDAExtension|preset|toolchain")


@dataclass(frozen=True)
class Variable:
    name: str
    value: str
    is_known: bool = True  # False: more words in its name may give it any meaning

    @property
    def is_for_cuda(self) -> bool:
        return bool(re.search(r"(^|_)(CUDA|GPU|CPU)(_|$)", self.name))


@dataclass(frozen=True)
class CudaOption:
    """An option of the build system that leaves CUDA off."""

    kind: str
    name: str
    settings: Mapping[str, object]  # which turn it on; empty if none can
    is_certain: bool = False  # that no kernel is compiled without it


def forcing_variables(package: Package) -> list[Fact[Variable]]:
    """The environment variables that the scripts read, with the values that force a real build."""
    prefixes = {"", *map(_letters, package.own_names)}
    found: dict[str, Fact[Variable]] = {}
    for script in package.scripts:
        for name, node in script.texts():
            switch = _SWITCH.fullmatch(name) if len(name) < _LONGEST_NAME else None
            if not switch or name in found:
                continue
            prefix = switch["prefix"] or ""
            is_known = _letters(prefix) in prefixes
            if not is_known and _NEGATED.search(prefix):
                continue  # unset, it leaves nothing out
            if value := _forcing_value(script, node, turns_on=bool(switch["on"])):
                found[name] = script.fact(Variable(name, value, is_known), node)
    # Every job with CUDA sets FORCE_CUDA=1 anyway.
    return [fact for fact in found.values() if fact.value != Variable("FORCE_CUDA", "1")]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.upper())


def _forcing_value(script: Script, node: ast.AST, *, turns_on: bool) -> str | None:
    reading = next(script.around(node))
    if isinstance(reading, ast.Compare) and "environ" in script.code(reading):
        return "1" if turns_on else None
    if not (isinstance(reading, ast.Call) and re.search("(?i)env|flag", script.code(reading.func))):
        return None
    defaults = [*reading.args[1:], *(keyword.value for keyword in reading.keywords)]
    default = str(getattr(defaults[0], "value", "")) if defaults else ""
    if called(reading) in ("setdefault", "pop") or turns_on == is_true(default):
        return None
    if turns_on:
        return next(filter(is_true, _compared_with(script, reading)), "1")
    opposite = _OPPOSITES[default.lower()]
    return opposite.upper() if default.isupper() else opposite


def _compared_with(script: Script, reading: ast.Call) -> Iterator[str]:
    """Yield the strings that the value is compared with, directly or through a name."""
    holders = {reading, *script.around(reading)}
    names = {name for name, values in script.assigned.items() if holders.intersection(values)}
    for node in script.nodes:
        if isinstance(node, ast.Compare) and (
            node in holders or any(getattr(part, "id", "") in names for part in ast.walk(node.left))
        ):
            yield from (text for side in node.comparators for text, _ in script.texts(side))


def cmake_options(package: Package, commands: list[CMakeCall], said: str = "") -> CMakeOptions:
    """`said` is the text of the user's settings: an option that it names is theirs to decide."""
    tool = package.tool("scikit-build")
    cmake = table_at(tool, "cmake")
    elsewhere = (tool.get("overrides"), package.tool("py-build-cmake"), package.tool("hatch"))
    open_text = f"{said} {package.script_text} {elsewhere}"
    defined: dict[str, str | None] = dict(
        re.findall(r"-D(\w+)(?::\w+)?=(\w*)", str(cmake.get("args")))
    )
    for name, value in table_at(cmake, "define").items():
        defined[name] = str(value.get("default", "") if isinstance(value, dict) else value)
        if isinstance(value, dict) and str(value.get("env")) in said:
            defined[name] = None
    return CMakeOptions(commands, defined | dict.fromkeys(re.findall(r"(?:-D)?(\w+)", open_text)))


def cuda_option(package: Package, commands: list[CMakeCall], said: str) -> Fact[CudaOption] | None:
    found = (*_in_cmake(package, commands, said), *_in_meson(package), *_in_cargo(package))
    named = set(re.findall(r"(?:-D)?([\w-]+)", said))
    return next((option for option in found if option.value.name not in named), None)


def _enables_cuda(command: CMakeCall) -> bool:
    """Whether CMake can compile kernels after it."""
    languages = command.name in ("project", "enable_language") or (
        command.name in ("set", "list") and "LANG" in " ".join(command.words[:2]).upper()
    )
    if languages:
        return "CUDA" in command.words
    if command.name == "find_package":
        return command.words[:1] in (("CUDA",), ("Torch",))
    return command.name == "add_custom_command" and "nvcc" in " ".join(command.words).lower()


def cuda_gates(commands: list[CMakeCall], options: CMakeOptions) -> list[Fact[Define] | None]:
    """For each command that lets CMake compile the kernels, the option that turns it off."""
    own = (
        command
        for command in commands
        if _enables_cuda(command) and not is_side(command.place.file)
    )
    gates = map(options.leaving_out, own)
    return [gate for gate in gates if not (gate and _OF_EXTRAS.search(gate.value.name))]


def cuda_define(commands: list[CMakeCall], options: CMakeOptions) -> Fact[Define] | None:
    """Find the option that leaves CUDA off, by the commands under it or else by its name."""
    if gates := cuda_gates(commands, options):
        causes = gates if all(gates) else []
    else:
        named = filter(_CUDA_OPTION.fullmatch, options.defaults)
        causes = [options.to_turn_on(name, options.defaults[name]) for name in named]
    found = list(filter(None, causes))
    return next(
        iter([cause for cause in found if _CUDA_OPTION.fullmatch(cause.value.name)] or found), None
    )


def _in_cmake(package: Package, commands: list[CMakeCall], said: str) -> Iterator[Fact[CudaOption]]:
    options = cmake_options(package, commands, said)
    if cause := cuda_define(commands, options):
        other_ways = _OTHER_WAYS.search(f"{package.script_text} {package.tool('scikit-build')}")
        is_declared = cause.value.name in options.defaults
        certain = bool(cuda_gates(commands, options)) and is_declared and not other_ways
        settings = _defining(package, cause.value)
        yield cause.showing(CudaOption("CMake option", cause.value.name, settings, certain))


def _defining(package: Package, define: Define) -> dict[str, object]:
    if package.backend == "scikit_build_core.build":
        return {"config-settings": {f"cmake.define.{define.name}": define.value}}
    if re.search("scikit.build|skbuild|CMAKE_ARGS", f"{package.backend} {package.script_text}"):
        return {"env": {"CMAKE_ARGS": f"-D{define.name}={define.value}"}}
    # The script takes no arguments for CMake, but CMake reads this file by itself.
    line = f'set({define.name} {define.value} CACHE STRING "")'
    return {
        "before-build": f"echo '{line}' > /tmp/cuda.cmake",
        "env": {"CMAKE_TOOLCHAIN_FILE": "/tmp/cuda.cmake"},
    }


def _in_meson(package: Package) -> Iterator[Fact[CudaOption]]:
    own = str(package.tool("meson-python", "args").get("setup"))
    for name in ("meson.options", "meson_options.txt") if package.meson.text else ():
        file = package.file(name)
        for found in re.finditer(r"(?ms)^option\(\s*'([\w-]+)'(.*?)(?=^option\(|\Z)", file.text):
            default = re.search(r"\bvalue\s*:\s*'?(\w+)", found[2])
            value = {"false": "true", "disabled": "enabled"}.get(default[1]) if default else None
            if not _CUDA_OPTION.fullmatch(found[1]):
                choices = re.search(r"choices\s*:[^\]]*'(?i:(cuda))'", found[2])
                chosen = default[1].lower() if default else "auto"
                value = choices[1] if choices and chosen not in ("cuda", "auto") else None
            if value and f"-D{found[1]}=" not in own:
                settings = {"config-settings": {"setup-args": f"-D{found[1]}={value}"}}
                yield file.fact_at(CudaOption("meson option", found[1], settings), found.start())


def _in_cargo(package: Package) -> Iterator[Fact[CudaOption]]:
    declared = list(filter(_CUDA_OPTION.fullmatch, table_at(package.cargo, "features")))
    passed = [text_of(node) for script in package.scripts for node in script.nodes]
    enabled = [
        *cargo_features(package),
        *passed,
        *re.findall(r"[\w-]+", str(package.tool("setuptools-rust"))),
    ]
    if not declared or set(declared).intersection(enabled):
        return
    name = min(declared, key=len)
    settings: dict[str, object] = {}
    if package.backend == "maturin":
        # Features on maturin's command line take the place of those in pyproject.toml.
        own = [
            feature
            for feature in as_list(package.tool("maturin").get("features", []))
            if isinstance(feature, str)
        ]
        settings = {"config-settings": {"build-args": f"--features {','.join([*own, name])}"}}
    option = CudaOption("Cargo feature", name, settings)
    yield package.file(package.cargo_manifest).fact(option, rf"^{re.escape(name)}\s*=")

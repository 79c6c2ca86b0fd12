"""How one object is made, and the key that stands for all of it but the files read.

The compiler drivers are asked what they would run, so that flags count in whatever way they
arrive: response files, variables, profiles and specs.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from manyforge.compilers.cache.changes import Changes
from manyforge.compilers.cache.digests import digest_bytes, digest_of, file_digest, program_digest
from manyforge.compilers.cache.links import Links
from manyforge.compilers.config import SET_ASIDE, UNIT_HEADER, Config
from manyforge.compilers.driver.command import (
    FLAG_VARIABLES,
    FOLDER_OPTIONS,
    PATH_OPTIONS,
    PRE_INCLUDES,
    Command,
    NotUnderstood,
    Option,
    gcc_options,
    is_relocatable,
    refuse_unknown_to_gcc,
    spelled,
)
from manyforge.compilers.patterns import pattern

_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_KEYED_VARIABLES = pattern(r"LANG|LC_\w+|GCC_\w+|LD_PRELOAD|NVVM\w*|LIBNVVM\w*|NV_NVVM\w*")
_REFUSED_VARIABLES = ("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "GCC_COMPARE_DEBUG")
# CPython's own CFLAGS have these in some versions only.
_INTERPRETERS_WARNINGS = ("-Wsign-compare", "-Wno-unused-result", "-Wunreachable-code")


class Compiler(NamedTuple):
    path: str
    name: str  # its argv[0], by which nvcc finds its toolkit
    env: Mapping[str, str]

    def run(self, arguments: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(
            [self.name, *arguments],
            executable=self.path,
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )


class Recipe(NamedTuple):
    key: str
    compiler: Compiler
    arguments: list[str]
    source: str  # as the compiler sees it
    scratch: str
    host: Compiler
    passes: list[list[Option]]  # the host compiler's options for each run of the preprocessor
    toolkit: str | None
    debug: bool  # the object describes the types and files that went into it
    line_info: bool  # it has a table of the files with device code
    relocatable: bool = False  # a device link must be able to tell it from every other object
    name: str = ""  # what nvcc names private symbols after
    tools: str = ""  # a digest of what any step depends on, beside its arguments and its input
    host_steps: Sequence[Sequence[str]] = ()  # what the host compiler would run

    @property
    def output(self) -> str:
        return f"{self.scratch}/out.o"

    @property
    def depfile(self) -> str:
        return f"{self.scratch}/out.d"

    @property
    def has_debug_or_lto(self) -> bool:
        """Such an object records how it was compiled, so no shortcut gives the same bytes."""
        return self.debug or any("-flto" in word for word in self.arguments)

    def placeless_digest(self, text: bytes) -> str:
        """Without the name of the scratch folder, which stands for all of the flags."""
        return digest_bytes(text.replace(os.fsencode(self.scratch), b""))

    def is_named_in(self, content: bytes) -> bool:
        return os.fsencode(os.path.basename(self.scratch)) in content

    @property
    def has_common_name(self) -> bool:
        """Whether `name` is the same under any flags. See `private_names`."""
        return self.name != os.path.basename(self.scratch)

    def watch(self) -> Changes:
        return watch_inputs(self.source, self.passes[-1])

    def with_flags(self, *flags: str, **variables: str) -> "Recipe":
        """Add flags and variables that do not change the object, and so are not in the key."""
        compiler = self.compiler._replace(env={**self.compiler.env, **variables})
        return self._replace(compiler=compiler, arguments=[*flags, *self.arguments])


def watch_inputs(source: str, options: Sequence[Option]) -> Changes:
    folders = [value for name, value in options if value and name in FOLDER_OPTIONS]
    # Objects may land in one that is also searched, as `cuda` is for <cuda/std/utility>.
    below = filter(os.path.isdir, os.listdir("."))
    return Changes([".", *below, os.path.dirname(source), *folders])


def _which(name: str, env: Mapping[str, str]) -> str | None:
    places = [name] if "/" in name else [f"{folder}/{name}" for folder in os.get_exec_path(env)]
    return next(
        (place for place in places if os.access(place, os.X_OK) and os.path.isfile(place)), None
    )


def stable_env(config: Config, env: Mapping[str, str], links: Links) -> dict[str, str]:
    stable = {name: value for name, value in env.items() if name not in FLAG_VARIABLES}
    folders = [folder for folder in os.get_exec_path(env) if folder != config.bin]
    stable["PATH"] = os.pathsep.join(folders)
    stable["PWD"] = links.stable(os.getcwd())  # GCC records this name of the working folder
    for name in filter(env.__contains__, _SEARCH_VARIABLES):
        stable[name] = os.pathsep.join(map(links.stable, env[name].split(os.pathsep)))
    return stable


def stable_options(config: Config, command: Command, links: Links) -> Iterator[Option]:
    for name, value in command.options:
        if value and name in PATH_OPTIONS and "," not in value:
            yield Option(name, links.stable(value))
        elif value and name == "-ccbin":
            yield Option(name, config.compilers.get(value, value))
        else:
            yield Option(name, value)


def less_warnings(words: Sequence[str]) -> list[str]:
    """Drop the warning flags that differ between interpreters, unless warnings are errors."""
    if any(word.startswith("-Werror") for word in words):
        return list(words)
    return [word for word in words if word not in _INTERPRETERS_WARNINGS]


def dry_run(compiler: Compiler, arguments: Sequence[str]) -> list[str]:
    done = compiler.run(arguments)
    if done.returncode:
        raise NotUnderstood
    return os.fsdecode(done.stderr).splitlines()


@cache
def shell_words(line: str) -> Sequence[str]:
    try:
        return shlex.split(line)
    except ValueError:
        raise NotUnderstood from None


def _with_host_steps(config: Config, recipe: Recipe) -> Recipe:
    """Ask GCC which programs it would run, and with which arguments."""
    gcc = recipe.host
    arguments = ["-###", "-pipe", "-c", *spelled(recipe.passes[-1]), recipe.source, "-o", "out.o"]
    steps = [shell_words(line) for line in dry_run(gcc, arguments) if line.startswith(" ")]
    if not steps or os.path.basename(steps[0][0]) not in ("cc1", "cc1plus"):
        raise NotUnderstood
    programs = _program_digests(config, [gcc.path, *(step[0] for step in steps)], gcc.env)
    return recipe._replace(
        host_steps=[less_warnings(step) for step in steps], tools=digest_of(recipe.tools, programs)
    )


def _program_digests(config: Config, programs: Sequence[str], env: Mapping[str, str]) -> object:
    paths = [_which(program, env) or "" for program in dict.fromkeys(programs)]
    paths += [path + SET_ASIDE for path in paths if os.path.exists(path + SET_ASIDE)]
    digests = [program_digest(path, config.cache) for path in paths]
    if None in digests:
        raise NotUnderstood
    return digests


def nvcc_steps(dry_run_lines: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The variables that nvcc would set, and the shell lines that it would run."""
    variables, lines = {}, []
    for line in dry_run_lines:
        if setting := re.fullmatch(r"#\$ (\w+)=(.*)", line):
            variables[setting[1]] = setting[2]
        elif line.startswith("#$ ") and not line.startswith(("#$ --", "#$ rm ")):
            lines.append(line[3:].replace("$CICC_PATH", variables.get("CICC_PATH", "")))
    return variables, lines


def _host_options(step: Sequence[str], probe: bool) -> list[Option]:
    ignored = ("", "-o", "-E", "-c", *(["-v"] if probe else []))
    options = [option for option in gcc_options(step[1:]) if option.name not in ignored]
    refuse_unknown_to_gcc(options)
    return options


def _nvcc_recipe(
    config: Config, recipe: Recipe, probe: bool, common_name: str
) -> tuple[Recipe, object]:
    # Without a dependency file, a C++ source has no preprocessing step.
    asking = ["--dryrun", *recipe.arguments, "-MD", "-MF", recipe.depfile]
    variables, lines = nvcc_steps(dry_run(recipe.compiler, asking))
    if probe:  # its folder is new each time, and the path gets only into symbol names
        lines = [re.sub(r'--orig_src_path_name "[^"]*"', "", line) for line in lines]
    steps = [shell_words(line) for line in lines]
    preprocessing = [step for step in steps if "-E" in step]
    # The shell would fill in or read what we cannot see here.
    if not preprocessing or any(re.search(r"[$`]|optf|options-file", line) for line in lines):
        raise NotUnderstood
    env = {**recipe.compiler.env, "PATH": variables.get("PATH", recipe.compiler.env["PATH"])}
    path = _which(preprocessing[0][0], env) or ""
    host = Compiler(path, path, env)
    passes = [_host_options(step, probe) for step in preprocessing]
    here = variables.get("_HERE_", "")
    bitcode = f"{variables.get('NVVMIR_LIBRARY_DIR')}/libdevice.10.bc"
    words = {word for step in steps for word in step}
    line_info = not words.isdisjoint(("-generate-line-info", "--generate-line-info", "-lineinfo"))
    device_debug = any("-g" in step for step in steps if step[0].endswith("cicc"))
    paths = [recipe.source, *(value or "" for name, value in passes[0] if name in FOLDER_OPTIONS)]
    names_folder = device_debug or (line_info and not all(map(os.path.isabs, paths)))
    tools = digest_of(
        _program_digests(config, [recipe.compiler.path, *(step[0] for step in steps)], env),
        program_digest(bitcode, config.cache),
        os.getcwd() if names_folder else None,
    )
    facts = (
        [less_warnings(step) for step in steps],
        # What a probe prints is its result. Elsewhere nvcc puts the source's real path in names.
        (variables, env.get("LIBRARY_PATH")) if probe else os.path.realpath(recipe.source),
    )
    has_fixed_id = "--orig_src_path_name" in words  # and not one of the scratch folder's name
    is_plain = not (recipe.relocatable or any("-flto" in word for word in words))
    return recipe._replace(
        name=common_name if has_fixed_id and is_plain else recipe.name,
        tools=tools,
        host=host,
        passes=passes,
        toolkit=os.path.realpath(variables.get("TOP", f"{here}/..")),
        debug=device_debug,
        line_info=line_info or device_debug,
    ), facts


def _added_flags(command: Command, unit: str, scratch: str) -> list[str]:
    # Without the first, GCC resolves our links in the paths of system headers.
    for_host = ["-fno-canonical-system-headers"]
    words = " ".join(spelled(command.options))
    if "-flto" in words and "-frandom-seed" not in words:
        for_host.append(f"-frandom-seed={unit}")
    if command.family == "gcc":
        return for_host
    if "-fno-toplevel-reorder" not in words:
        # As with any -O, drop unused static variables: pybind11 3 has some that pull in Python.
        for_host.append("-ftoplevel-reorder")
    for_host.append(f"-fdebug-prefix-map={scratch}={os.path.dirname(scratch)}")
    # Kept files have names without a process id, and hold the preprocessed text.
    flags = ["-Xcompiler", ",".join(for_host), "--keep", "--keep-dir", scratch]
    language = dict(command.options).get("-x") or command.source.rpartition(".")[2]
    return [*flags, "-include", f"{scratch}/{UNIT_HEADER}"] if language == "cu" else flags


def _files_in_flags(options: Sequence[Option]) -> list[str | None]:
    """Digests of the files that a tool's own flags name, which no dependency file lists."""
    passed_on = [value or "" for name, value in options if re.match(r"-X|--\w+-options$", name)]
    tuning = [name for name, _ in options if re.match(r"-[fm][\w-]+=", name)]
    words = re.split(r"[\s=,@]+", " ".join([*passed_on, *tuning]))
    return [file_digest(word) for word in words if os.path.isfile(word)]


def make_recipe(config: Config, compiler: Compiler, command: Command, links: Links) -> Recipe:
    if any(name in compiler.env for name in _REFUSED_VARIABLES):
        raise NotUnderstood
    env = stable_env(config, compiler.env, links)
    compiler = compiler._replace(env=env)
    options = list(stable_options(config, command, links))
    source = links.stable(command.source)
    words = less_warnings(spelled(options))
    relocatable = command.family == "nvcc" and is_relocatable(options)
    whole_path = links.pattern(os.path.abspath(command.output))
    output = whole_path if relocatable else os.path.basename(command.output)
    unit = digest_of(words, source, output)[:20]
    scratch = f"{config.work}/units/{unit}"
    added = _added_flags(command, unit, scratch)
    arguments = [*spelled(options), *added, source, "-o", f"{scratch}/out.o"]
    recipe = Recipe("", compiler, arguments, source, scratch, compiler, [], None, False, False)
    recipe, facts = recipe._replace(name=unit, relocatable=relocatable), None
    if command.family == "nvcc":
        os.makedirs(scratch, exist_ok=True)
        recipe, facts = _nvcc_recipe(config, recipe, command.probe, digest_of(source, output)[:20])
    else:
        only_pass = [*(option for option in options if option.name != "-c"), *map(Option, added)]
        recipe = recipe._replace(passes=[only_pass])
    recipe = _with_host_steps(config, recipe)
    levels = [name for name, _ in recipe.passes[-1] if name.startswith("-g")]
    debug = recipe.debug or (bool(levels) and levels[-1] != "-g0")
    lto = any(name.startswith("-flto") for name, _ in recipe.passes[-1])
    tools = digest_of(
        config.code,
        config.lean_headers is False,
        recipe.tools,
        _files_in_flags(options),
        sorted((name, env[name]) for name in env if _KEYED_VARIABLES.fullmatch(name)),
        env["PWD"] if debug or lto else None,
        None if config.share_objects else config.interpreter,
    )
    key = digest_of(tools, scratch, facts, recipe.host_steps, list(map(env.get, _SEARCH_VARIABLES)))
    return recipe._replace(key=key, tools=tools, debug=debug)


def search_folders(recipe: Recipe) -> tuple[list[str], list[str]]:
    """Every folder that `#include` may look in, and those of them that are the compiler's own."""
    options = [option for option in recipe.passes[-1] if option.name not in PRE_INCLUDES]
    is_c = recipe.source.endswith(".c") and "++" not in os.path.basename(recipe.host.path)
    language = ["-x", "c" if is_c else "c++"]
    gcc = recipe.host._replace(env={**recipe.host.env, "LC_ALL": "C"})
    text = "\n".join(dry_run(gcc, [*language, *spelled(options), "-E", "-v", os.devnull]))
    start, end = text.index('#include "..." search starts'), text.index("End of search list.")
    folders = re.findall(r"^ (.+)$", text[start:end], re.MULTILINE)
    folders += re.findall(r'^ignoring \w+ directory "(.*)"$', text, re.MULTILINE)
    named = {value for name, value in options if name in PATH_OPTIONS}
    named.update(*(gcc.env.get(name, "").split(os.pathsep) for name in _SEARCH_VARIABLES))
    folders = list(dict.fromkeys(folders))
    return folders, [folder for folder in folders if folder not in named]

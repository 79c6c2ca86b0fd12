"""What a package's build compiles, and against what: its build files and sources read together."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import attrgetter

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from manyforge.accelerators.cuda.libraries import RUNTIME, cuda_majors_for, linked_libraries_in
from manyforge.accelerators.cuda.toolkits import DEFAULT_CUDA
from manyforge.frameworks.torch_removals import TorchLimit
from manyforge.project.cmake import CMakeCall, read_commands
from manyforge.project.dependencies import Dependencies, dependencies_of
from manyforge.project.fact import Fact, read_text
from manyforge.project.gaps import note_gap
from manyforge.project.metadata import Package
from manyforge.project.options import cmake_options_off
from manyforge.project.reach import named_paths, reached
from manyforge.project.sources import LINKING, Sources
from manyforge.project.standard import cxx_standards
from manyforge.project.torch_limits import removals_used

_COMPILED = (".c", ".cc", ".cpp", ".cxx", ".cu")
_CMAKE_FILES = ("CMakeLists.txt", ".cmake")
_TORCH_HEADER = re.compile(r"(torch|ATen|c10)/")
_DOES_WITHOUT_TORCH = rf'__has_include\s*\(\s*[<"]{_TORCH_HEADER.pattern}'
_NUMPY_HEADER = re.compile(r"numpy/(nd)?arrayobject\.h")
_ASKS_TORCH = re.compile(r"(?m)^[^#\n]*(cpp_extension|torch\.utils\.cmake_prefix_path)")
_RUNS_NVCC = re.compile(r"(?i)nvcc|CUDA_?Extension")
_RUNS_OTHER_TOOLS = re.compile(r"(?i)subprocess|os\.system|spawn|cmake|skbuild")
_PYTHON_COMPILES = r"(?i)nvrtc|nvcc|cpp_extension|RawKernel|RawModule|SourceModule|cuda\.core\b"
_CMAKE_COMPILES = (
    r"(?i)nvcc|cuda_add_|(enable_language\s*\(|project\s*\(|LANG)[^()]*\bCUDA\b"
    r"|find_package\s*\(\s*(CUDA|Torch)\b"
)
MOST_FILES_READ = 200
# The toolkit for a project whose requirements name only a major version.
CUDA_OF_MAJOR = {11: "11.8", 12: DEFAULT_CUDA, 13: "13.0"}
_value_of = attrgetter("value")


class Build:
    def __init__(self, package: Package, sources: Sources) -> None:
        self.package = package
        self._sources = sources

    @cached_property
    def reached(self) -> list[Fact[str]]:
        """The paths outside its folder that the build names, as far as a job's copy has them."""
        return [fact for fact in reached(self.package) if not fact.value.startswith("..")]

    @cached_property
    def files(self) -> list[str]:
        return self._sources.of_stage(self.package.folder, [fact.value for fact in self.reached])

    @cached_property
    def _own_files(self) -> list[str]:
        compiled = (name for name in self.files if not name.endswith(LINKING))
        return [name for name in compiled if self._sources.is_own(name, self.package.folder)]

    def _is_inside(self, name: str) -> bool:
        return self.package.folder == "." or name.startswith(f"{self.package.folder}/")

    @cached_property
    def cmake(self) -> list[CMakeCall]:
        """The build's CMake commands, also where a script runs CMake on another folder."""
        package = self.package
        if package.cmake or "cmake" not in package.script_text.lower():
            return package.cmake
        folders = dict.fromkeys(fact.value for fact in named_paths(package))
        inside = (
            folder
            for folder in folders
            if f"{folder}/CMakeLists.txt".removeprefix("./") in self.files
        )
        return next((read_commands(package.tree, folder) for folder in inside), [])

    @cached_property
    def cuda_libs(self) -> list[Fact[str]]:
        found = {fact.value: fact for fact in self._sources.libraries(self.files)}
        for script in self.package.scripts[1:]:  # setup.py is among the files
            for library, word in linked_libraries_in(re.sub("#.*", "", script.file.text)).items():
                found.setdefault(library, script.file.fact(library, word))
        return [found[library] for library in sorted(found.keys() - {RUNTIME})]

    @cached_property
    def cuda_major(self) -> Fact[int] | None:
        """CUDA's major version, if its requirements suit only one."""
        suiting = {
            fact.showing(frozenset(cuda_majors_for(fact.value, CUDA_OF_MAJOR)))
            for fact in (*self.package.build_requires, *self.dependencies.found)
            if "extra" not in str(fact.value.marker)
        }
        majors = set(CUDA_OF_MAJOR).intersection(*(fact.value for fact in suiting))
        if len(majors) != 1:
            return None
        return min(suiting, key=lambda fact: (len(fact.value), fact.place)).showing(majors.pop())

    @cached_property
    def cxx_standard(self) -> Fact[int] | None:
        """The standard that it compiles torch's headers with, if that is before C++20."""
        named = cxx_standards(self.package, self.cmake) if self.includes_torch else []
        # Beside a later one, an old standard is usually for another platform or an older torch.
        old = max((fact for fact in named if fact.value < 20), key=_value_of, default=None)
        if old is None or old.value >= 17:
            return old
        # Kernels are often kept from torch's headers, so that nvcc can have its own standard.
        is_for_torch = not self.kernels or self._sources.including(_TORCH_HEADER, self.kernels)
        return old if is_for_torch and old is max(named, key=_value_of) else None

    @cached_property
    def removed_from_torch(self) -> list[Fact[TorchLimit]]:
        own = self._files_of_package()
        code = [name for name in own if not name.endswith((*_CMAKE_FILES, *LINKING))]
        return removals_used(self.package.tree, code + self._sources.modules(self.package.folder))

    def compiles_kernels(self, *, also_outside: bool) -> bool:
        """Whether its wheel must hold GPU code."""
        kernels = any(also_outside or self._is_inside(name) for name in self.kernels)
        return kernels and not self.run_time_compiler

    @property
    def names_cuda(self) -> bool:
        """Whether its own build files speak of CUDA."""
        words = (word for command in self.cmake for word in command.words)
        said = " ".join((self.package.script_text, self.package.meson.text, *words))
        return bool(re.search(r"(?i)cuda|nvcc|\.cu\b", said))

    @cached_property
    def kernels(self) -> list[str]:
        return [name for name in self._own_files if name.endswith(".cu")]

    @cached_property
    def run_time_compiler(self) -> Fact[None] | None:
        """A sign that the kernels ship as text, if the build itself has no way to compile them."""
        package = self.package
        if not self.kernels or _RUNS_NVCC.search(package.script_text):
            return None
        if "'cuda'" in package.meson.text.lower():
            return None
        if package.compiles_nothing:
            return self._module_that_compiles()
        if package.cargo:
            around = sorted({up for name in self.kernels for up in _folders_around(name)})
            return self._first(r"(?i)ptx|nvrtc", (f"{up}/build.rs" for up in around))
        lists = [name for name in self._files_of_package() if name.endswith(_CMAKE_FILES)]
        if self.cmake and self._first(_CMAKE_COMPILES, lists):
            return None
        if self.cmake and (sign := self._first(r"(?i)nvrtc", self._own_files)):
            return sign
        may_compile = self.names_cuda or _RUNS_OTHER_TOOLS.search(package.script_text)
        return None if may_compile else self._module_that_compiles()

    def _module_that_compiles(self) -> Fact[None] | None:
        """Those that lie nearest to a kernel come first, as the search is limited."""
        modules = self._sources.modules(self.package.folder)
        modules.sort(key=lambda name: -len(posixpath.commonpath((name, self.kernels[0]))))
        return self._first(_PYTHON_COMPILES, modules)

    def _first(self, pattern: str, names: Iterable[str]) -> Fact[None] | None:
        for count, name in enumerate(names):
            if count == MOST_FILES_READ:
                note_gap(name, f"is past the first {MOST_FILES_READ} files of a search")
                break
            file = read_text(self.package.tree, posixpath.normpath(name))
            if found := re.search(pattern, file.text):
                return file.fact_at(None, found.start())
        return None

    @cached_property
    def dependencies(self) -> Dependencies:
        return dependencies_of(self.package)

    @cached_property
    def undeclared_numpy(self) -> Fact[None] | None:
        """A module that uses NumPy's C API imports NumPy as it loads."""
        package = self.package
        declared = {canonicalize_name(fact.value.name) for fact in self.dependencies.found}
        if "numpy" in declared or not package.shows_all_dependencies or package.compiles_nothing:
            return None
        own = self._files_of_package()
        for name, header in self._sources.including(_NUMPY_HEADER, own).items():
            return self._sources.fact(None, name, header)
        cython = (name for name in own if name.endswith(".pyx"))
        return self._first(r"(?m)^(cimport numpy|from numpy cimport)\b", cython)

    @cached_property
    def torch_requirements(self) -> list[Fact[Requirement]]:
        declared = (*self.package.build_requires, *self.dependencies.found)
        return [fact for fact in declared if canonicalize_name(fact.value.name) == "torch"]

    @cached_property
    def use_of_torch(self) -> Fact[object] | None:
        """The first sign that it is built against torch. A run-time dependency is no such sign."""
        declared = (fact for fact in self.torch_requirements if fact in self.package.build_requires)
        signs = (declared, self._torch_in_scripts(), self._torch_in_compiled_code())
        return next((sign for kind in signs for sign in kind), None)

    @cached_property
    def includes_torch(self) -> bool:
        asks = _ASKS_TORCH.search(self.package.script_text)
        return bool(asks or self._sources.including(_TORCH_HEADER, self.files))

    @cached_property
    def finds_torch_with_cmake(self) -> bool:
        """torch's CMake files want a toolkit and link NVRTC, whatever the project itself uses."""
        if not (self.cmake or "cmake" in self.package.script_text.lower()):
            return False  # many keep a CMakeLists.txt that their wheel does not use
        lists = (name for name in self.files if name.endswith(_CMAKE_FILES))
        return bool(self._first(r"(?im)^\s*find_package\s*\(\s*Torch\b", lists))

    def _torch_in_scripts(self) -> Iterator[Fact[object]]:
        for script in self.package.scripts:
            compiles = _ASKS_TORCH.search(script.file.text) and not script.is_helper
            for found in script.imports:
                how = found.value
                always = not (how.optional or how.in_function)
                for_extension = compiles or (
                    how.module.startswith("torch.utils.cpp_ext") and not how.optional
                )
                if how.module.partition(".")[0] == "torch" and (always or for_extension):
                    yield found

    def _torch_in_compiled_code(self) -> Iterator[Fact[object]]:
        off = cmake_options_off(self.package, self.cmake)
        finding = [
            command
            for command in self.cmake
            if (command.name, *command.words[:1]) == ("find_package", "Torch")
        ]
        for command in finding:
            wanted = "REQUIRED" in command.words or not self.package.build_requires
            plain = (words for words in command.conditions if not {"NOT", "OR"} & {*words})
            if wanted and not any(word.strip("${}") in off for words in plain for word in words):
                yield command.place
        if finding or self.package.compiles_nothing:
            return
        own = self._files_of_package()
        using = {
            name: header
            for name, header in self._sources.including(_TORCH_HEADER, own).items()
            if not self._first(_DOES_WITHOUT_TORCH, [name])
        }
        compiled = [name for name in own if name.endswith(_COMPILED)]
        named = f"{self.package.script_text} {self.package.meson.text}"
        for name, header in using.items():
            # A few files among many are more likely a plug-in that this build leaves out.
            if 3 * len(using) >= len(compiled) or posixpath.basename(name) in named:
                yield self._sources.fact(None, name, header)

    def _files_of_package(self) -> list[str]:
        """Its sources, without nested packages. Its own folder counts even if it is called demo."""
        package = self.package
        others = (f"{folder}/" for folder in self._sources.package_folders)
        nested = tuple(folder for folder in others if not f"{package.folder}/".startswith(folder))
        home = package.from_root(package.name or package.setup_text("name") or ".") + "/"
        own = {*self._own_files, *(name for name in self.files if name.startswith(home))}
        return sorted(name for name in own if not name.startswith(nested))


def _folders_around(name: str) -> list[str]:
    """List the folders that hold the file, the innermost first."""
    parts = name.split("/")
    return ["/".join(parts[:depth]) or "." for depth in reversed(range(len(parts)))]

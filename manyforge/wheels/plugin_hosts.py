"""Libraries that find their hardware or their launcher through the machine's own plug-ins.

A copy in a wheel has another name and other folders, so it finds none: no network card, no MPI job.
"""

import re
from typing import NamedTuple

from manyforge.model.sonames import soname_number, soname_stem


class PluginHost(NamedTuple):
    title: str
    stems: str  # a pattern for what stands between "lib" and ".so"
    package: str  # on conda-forge
    distributions: str = ""  # a pattern for those on PyPI that hold it with its plug-ins
    number: int | None = None  # of its soname, where makers share a name
    # The image's build looks for plug-ins only in its own prefix, but other builds look in /etc.
    has_portable_builds: bool = False

    def is_plugin(self, path: str) -> bool:
        return bool(re.search(_PLUGINS.get(self.title, r"\A\Z"), path))

    def comes_with(self, distribution: str) -> bool:
        return bool(re.fullmatch(self.distributions, distribution))


_PLUGINS = {"UCX": r"/libuct_\w+.*\.so", "UCC": r"/libucc_tl_", "MPI": r"/(mpiexec|mpirun)[^/]*\Z"}
_MPI = r"mpi|mpicxx|mpifort|mpi_(cxx|mpifh|usempi\w*)"
_HOSTS = (
    PluginHost("rdma-core", "ibverbs|rdmacm|mlx[45]|efa|mana|hns", "rdma-core"),
    PluginHost("libfabric", "fabric", "libfabric", "impi-rt"),
    PluginHost("UCX", "uc[mpst]", "ucx", r"libucx(-cu\d+)?"),
    PluginHost("UCC", "ucc", "ucc"),
    PluginHost("OpenCL", "OpenCL", "ocl-icd", has_portable_builds=True),
    PluginHost("PMIx", "pmix", "libpmix"),
    PluginHost("MPI", f"{_MPI}|mpich(cxx|fort)?", "mpich", "mpich|impi-rt", number=12),
    PluginHost("MPI", f"{_MPI}|oshmem|open-(pal|rte)", "openmpi", "openmpi"),
)


def plugin_host(soname: str) -> PluginHost | None:
    stem, number = soname_stem(soname), soname_number(soname)
    fitting = (host for host in _HOSTS if host.number in (None, number))
    return next((host for host in fitting if re.fullmatch(host.stems, stem)), None)

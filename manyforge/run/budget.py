"""One budget of cores and memory for the whole machine."""

from manyforge.engines.protocol import Machine
from manyforge.in_container.request import Budget
from manyforge.model.versions import USUAL_PYTHONS

# nvcc takes 3 to 5 GB for a file that includes a framework's headers.
MEMORY_FOR_A_COMPILER = 4 * 2**30
MEMORY_FOR_A_JOB = 2 * 2**30
HEADROOM = 0.85
# More jobs at once would only queue for the compilers.
MOST_JOBS = 8


def _fitting(machine: Machine, each: int) -> int:
    return max(1, int(machine.memory * HEADROOM) // each)


def jobs_at_once(machine: Machine) -> int:
    """More than the cores: the shims limit the compilers, and most jobs wait for shared objects."""
    wanted = max(machine.cores + 1, len(USUAL_PYTHONS))
    return min(wanted, _fitting(machine, MEMORY_FOR_A_JOB), MOST_JOBS)


def budget_for(machine: Machine, *, frugal: bool = False) -> Budget:
    room = _fitting(machine, MEMORY_FOR_A_COMPILER)
    compilers = min(machine.cores, room)
    if frugal:
        fewer = max(1, compilers // 2)
        return Budget(compilers=fewer, parallel=fewer)
    return Budget(
        compilers=compilers, parallel=compilers + 1, spare=min(compilers, room - compilers)
    )

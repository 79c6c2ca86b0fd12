"""What all GPUs of one architecture have in common, under the names of `cudaDeviceProp`.

Memory, clocks and the number of multiprocessors differ between its cards, and so are not here.
"""

_KIB = 1024
_OF_ALL = {
    "warpSize": 32,
    "maxThreadsPerBlock": 1024,
    "sharedMemPerBlock": 48 * _KIB,
    "totalConstMem": 64 * _KIB,
}
# For one multiprocessor: threads, blocks, and KiB of shared memory. As in CCCL's `arch_traits.h`.
_MULTIPROCESSORS = {
    (6, 0): (2048, 32, 64),
    (6, 1): (2048, 32, 96),
    (7, 0): (2048, 32, 96),
    (7, 5): (1024, 16, 64),
    (8, 0): (2048, 32, 164),
    (8, 6): (1536, 16, 100),
    (8, 7): (1536, 16, 164),
    (8, 8): (1536, 16, 100),
    (8, 9): (1536, 24, 100),
    (9, 0): (2048, 32, 228),
    (10, 0): (2048, 32, 228),
    (10, 3): (2048, 32, 228),
    (11, 0): (1536, 24, 228),
    (12, 0): (1536, 24, 100),
    (12, 1): (1536, 24, 100),
}


def fixed_limits(major: int, minor: int) -> dict[str, int]:
    limits = {"major": major, "minor": minor, **_OF_ALL}
    if (major, minor) not in _MULTIPROCESSORS:
        return limits
    threads, blocks, shared = _MULTIPROCESSORS[major, minor]
    reserved = 1 if major >= 8 else 0
    return limits | {
        "regsPerBlock": 64 * _KIB,
        "regsPerMultiprocessor": 64 * _KIB,
        "maxThreadsPerMultiProcessor": threads,
        "maxBlocksPerMultiProcessor": blocks,
        "sharedMemPerMultiprocessor": shared * _KIB,
        "reservedSharedMemPerBlock": reserved * _KIB,
        "sharedMemPerBlockOptin": (shared - reserved if major >= 7 else 48) * _KIB,
    }

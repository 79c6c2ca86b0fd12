"""The smallest files of the formats for which this machine has no compiler."""

import struct
import zlib

import zstandard

AMD64, ARM64 = 0x8664, 0xAA64
MAC_X86_64, MAC_ARM64 = 0x1000007, 0x100000C
_PAGE = 0x1000


def pe(*needed, machine=AMD64, is_dll=True, sections=()):
    """Each section gets one page, at the same offset in the file as in memory."""
    names_at = 0x400
    table = struct.pack("<QQ", 1 << 63 | 1, 0)  # imports the function numbered 1
    descriptors = b"".join(
        struct.pack("<L8xLL", _PAGE + 0x300, _PAGE + names_at + 64 * place, _PAGE + 0x300)
        for place in range(len(needed))
    )
    imports = descriptors.ljust(0x300, b"\0") + table.ljust(0x100, b"\0")
    imports += b"".join(name.encode().ljust(64, b"\0") for name in needed)
    parts = [(b".idata", imports), *sections]
    optional = struct.pack("<H2xL16xQLL16xLL", 0x20B, 1, 1 << 32, _PAGE, 0x200, 9 * _PAGE, _PAGE)
    optional = optional.ljust(108, b"\0") + struct.pack("<L8xLL", 16, _PAGE, len(descriptors) + 20)
    header = b"MZ".ljust(60, b"\0") + struct.pack("<L", 64) + b"PE\0\0"
    header += struct.pack("<HH12xHH", machine, len(parts), 240, 0x2002 if is_dll else 2)
    header += optional.ljust(240, b"\0")
    for place, (name, data) in enumerate(parts, 1):
        at = place * _PAGE
        header += struct.pack("<8sLLLL12xL", name, len(data), at, _PAGE, at, 0x40000040)
    return b"".join(page.ljust(_PAGE, b"\0") for page in (header, *(data for _, data in parts)))


def mach_o(*needed, processor=MAC_ARM64, least=(11, 0)):
    commands = [
        struct.pack("<LL16s16xQQ16x", 0x19, 72, b"__TEXT", 0, 1024),
        struct.pack("<LLLL8x", 0x32, 24, 1, least[0] << 16 | least[1] << 8),
        *(struct.pack("<LLL12x64s", 0xC, 88, 24, name.encode()) for name in needed),
    ]
    body = b"".join(commands)
    header = struct.pack("<LL4xLLL8x", 0xFEEDFACF, processor, 8, len(commands), len(body))
    return (header + body).ljust(1024, b"\0")


def universal(*slices):
    header = struct.pack(">LL", 0xCAFEBABE, len(slices))
    for place, part in enumerate(slices, 1):
        header += struct.pack(">L4xLL4x", struct.unpack_from("<L", part, 4)[0], place * 1024, 1024)
    return header.ljust(1024, b"\0") + b"".join(slices)


def bundle(*gpus):
    names = [b"host-x86_64-unknown-linux-gnu-", *(b"hipv4-amdgcn-amd-amdhsa--" + g for g in gpus)]
    header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names))
    for place, name in enumerate(names):
        header += struct.pack("<QQQ", 256 + 8 * place, 8 if place else 0, len(name)) + name
    return header.ljust(256, b"\0") + b"code...." * len(names)


def compressed(plain, version=3, method=1):
    packed = zstandard.compress(plain) if method else zlib.compress(plain)
    sizes = {
        1: struct.pack("<L", len(plain)),
        2: struct.pack("<LL", 24 + len(packed), len(plain)),
        3: struct.pack("<QQ", 32 + len(packed), len(plain)),
    }
    return b"CCOB" + struct.pack("<HH", version, method) + sizes[version] + bytes(8) + packed


def intel_image(*versions):
    start = struct.pack("<LLL8s", 8, 4, 6, b"IntelGT")
    return b"\x7fELF" + b"".join(start + struct.pack("<L", a << 22 | b << 14) for a, b in versions)

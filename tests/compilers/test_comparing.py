"""What counts as the same host function."""

from manyforge.compilers.torch.comparing import _without_nops

PLAIN = "0:\tje 5 <f+0x5>\n2:\tcall 5 <f+0x5>\n\t3: R_X86_64_PLT32\tg-0x4\n5:\tret\n"
PADDED = "0:\tje 8 <f+0x8>\n2:\tcall 5 <f+0x5>\n\t3: R_X86_64_PLT32\tg-0x4\n5:\tjmp 7 <f+0x7>\n"
PADDED += "7:\tnop\n8:\tret\n"


def test_places_for_breakpoints_do_not_count():
    assert _without_nops(PADDED) == _without_nops(PLAIN)


def test_another_callee_or_target_does():
    others = (PLAIN.replace("g-0x4", "h-0x4"), PLAIN.replace("je 5 <f+0x5>", "je 2 <f+0x2>"))
    assert len({_without_nops(code) for code in (PLAIN, *others)}) == 3

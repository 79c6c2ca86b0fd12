"""Jobs in different containers share the machine's slots and each other's work."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate

import pytest

pytestmark = pytest.mark.docker

# An assembler that logs each run, and stays until the file named in `until` exists.
ASSEMBLER = """\
    #!/bin/sh
    echo 1 >>$CACHE/log
    while [ ! -e $CACHE/$(cat until) ]; do sleep 0.05; done
    sleep 0.2; echo -1 >>$CACHE/log
    exec as "$@"
"""
MEET = """
    touch $CACHE/here-{name}; until [ -e $CACHE/here-0 -a -e $CACHE/here-1 ]; do sleep 0.05; done
"""
# The first compile ends only once the second has begun.
UNTIL_BOTH = """
    (until [ "$(cat $CACHE/log 2>&1 | wc -l)" -ge 2 ]; do sleep 0.05; done; touch $CACHE/both) &
"""
WITH_OWN_TORCH = """
    trap 'rm -r $SITE/torch $SITE/torch-*' EXIT
    mkdir -p $SITE/torch-{name}.dist-info $SITE/torch/include/ATen/ops
    echo "int version = {name};" >$SITE/torch/include/ATen/ops/empty.h
    timeout 120 g++ -c a.cpp -Btools -I$SITE/torch/include
"""


@pytest.fixture(scope="module")
def second_container(open_container):
    with open_container() as sandbox:
        yield sandbox


@pytest.fixture
def together(lab, second_container):
    def run(script, files, **options):
        labs = [lab, replace(lab, sandbox=second_container)]
        files = {"tools/as": ASSEMBLER, "until": "log", **files}
        with ThreadPoolExecutor() as pool:
            jobs = [
                pool.submit(
                    one.job,
                    MEET.format(name=number) + script.format(name=number),
                    files,
                    python=python,
                    **options,
                )
                for number, (one, python) in enumerate(zip(labs, ("3.9", "3.12"), strict=True))
            ]
        steps = [int(step) for step in lab.job("cat $CACHE/log").output.split()]
        return [job.result() for job in jobs], steps

    return run


def test_one_object_is_compiled_once_and_the_waiting_job_holds_no_slot(together):
    jobs, steps = together("nvcc -c a.cu -Xcompiler -Btools", {"a.cu": ""}, slots=1)
    assert sorted(job.outcome for job in jobs) == ["compiled", "shared"]
    assert jobs[0].objects == jobs[1].objects
    assert steps == [1, -1]


def test_jobs_of_two_torches_read_a_file_once_if_it_includes_neither(together):
    jobs, _ = together(WITH_OWN_TORCH, {"a.cpp": '#include "own.h"\n', "own.h": "int a;\n"})
    assert sorted(job.outcome for job in jobs) == ["compiled", "shared"]
    assert [job.stats["same_text"] for job in jobs] == [0, 0]


def test_jobs_of_two_torches_do_not_wait_for_each_other_over_a_file_that_includes_them(together):
    files = {"a.cpp": '#include "own.h"\n', "own.h": "#include <ATen/ops/empty.h>\n"}
    _, steps = together(UNTIL_BOTH + WITH_OWN_TORCH, {**files, "until": "both"})
    assert steps == [1, 1, -1, -1]


def test_no_more_compilers_run_than_there_are_slots(together):
    script = "for n in 1 2 3; do gcc -c a.c -Btools -DN={name}$n -o $n.o & done; wait"
    jobs, steps = together(script, {"a.c": "int n = N;\n"}, slots=2)
    assert [job.stats["compiled"] for job in jobs] == [3, 3]
    assert max(accumulate(steps)) <= 2


def test_a_waiting_serial_build_compiles_the_next_file(together):
    script = UNTIL_BOTH + "    for name in a b; do timeout 120 gcc -c $name.c -Btools; done"
    _, steps = together(script, {"a.c": "int a;\n", "b.c": "int b;\n", "until": "both"})
    assert steps == [1, 1, -1, -1]


def test_a_lone_serial_build_fills_every_slot_and_counts_only_what_it_asked_for(lab):
    # No compile ends before three have begun.
    script = """
    (until [ "$(cat $CACHE/log 2>&1 | wc -l)" -ge 3 ]; do sleep 0.05; done; touch $CACHE/all) &
    for name in a b c; do timeout 120 gcc -c $name.c -Btools; done
    head -3 $CACHE/log
    """
    files = {f"{name}.c": f"int {name};\n" for name in "abcd"}
    job = lab.job(script, {**files, "tools/as": ASSEMBLER, "until": "all"}, slots=3)
    assert job.output.split() == ["1", "1", "1"]
    assert job.outcomes == dict.fromkeys(("a.c", "b.c", "c.c"), "compiled")
    assert sorted(job.stats["slowest"]) == ["a.c", "b.c", "c.c"]

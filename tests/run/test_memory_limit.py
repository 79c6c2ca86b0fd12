from manyforge.engines import this_machine
from manyforge.engines.protocol import Machine
from manyforge.run.runners.building import budget_for


def test_a_containers_memory_limit_counts_before_the_hosts_memory(tmp_path, monkeypatch):
    limit = tmp_path / "memory.max"
    monkeypatch.setattr(this_machine, "_MEMORY_LIMITS", (limit,))
    limit.write_text("max\n")
    whole = this_machine.memory_size()
    limit.write_text(f"{2**30}\n")
    assert this_machine.memory_size() == 2**30 < whole
    assert budget_for(Machine(arch="x86_64", cores=32, memory=2**30)).compilers == 1

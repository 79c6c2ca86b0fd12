import json
import os

from manyforge.in_container import watcher
from manyforge.in_container.probes.nvidia_smi import answer
from manyforge.in_container.request import NOTICE_MARK, WAIT_MARK


def said_for(notes, tmp_path, capsys):
    (log := tmp_path / "calls").write_text("".join(json.dumps(note) + "\n" for note in notes))
    with watcher.watching(log, ["9.0"], print):
        pass
    return capsys.readouterr().out.splitlines()


def test_only_the_first_call_for_other_architectures_is_told(tmp_path, capsys):
    notes = [{"other_targets": ["70", "80"], "file": name} for name in ("a.cu", "b.cu")]
    (line,) = said_for(notes, tmp_path, capsys)
    assert line.startswith(f"{NOTICE_MARK}nvcc compiles a.cu for sm_70, sm_80, but")


def test_a_wait_is_shown_unless_a_compiler_of_the_job_is_at_work(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(watcher, "_SHORTEST_WAIT", -1)
    waiting = {"doing": "waiting for a compiler slot", "pid": os.getpid()}
    assert said_for([waiting], tmp_path, capsys) == [WAIT_MARK + waiting["doing"]]
    assert said_for([waiting, {"doing": "compiling", "pid": 1}], tmp_path, capsys) == []


def test_nvidia_smi_answers_as_scripts_ask_it():
    gpus = [{"name": "A", "major": major, "minor": 0} for major in (8, 9)]

    def asked(line):
        return answer("12.4", gpus, line.split())

    assert asked("--query-gpu=compute_cap --format=csv") == ["compute_cap", "8.0", "9.0"]
    assert asked("-i 1 --query-gpu=gpu_name,memory.total --format=csv,noheader,nounits") == [
        "A, [N/A]"
    ]
    assert [line[:6] for line in asked("-L")] == ["GPU 0:", "GPU 1:"]
    assert "CUDA Version: 12.4" in asked("")[0]

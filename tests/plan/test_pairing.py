from tests.plan.projects import jobs, plan

NEAREST = 'python = "3.12"\nnearest-cuda = true\n'


def pairs(made):
    return [(job.torch, job.cuda, job.toolkit) for job in made.jobs]


def test_each_torch_takes_its_nearest_build_of_the_toolkits_major_version(tmp_path):
    made = plan(tmp_path, NEAREST + 'torch = ["2.5.1", "2.9.0"]\ncuda = ["11.8", "12.5", "13.2"]')
    assert pairs(made) == [
        ("2.5.1", "11.8", "11.8"),
        ("2.5.1", "12.4", "12.5"),
        ("2.9.0", "12.6", "12.5"),
        ("2.9.0", "13.0", "13.2"),
    ]
    assert [dropped.cell.accelerator.version for dropped in made.left_out] == ["13.2", "11.8"]
    assert made.jobs[1].local_version == "pt25cu124"


def test_of_two_toolkits_for_one_build_the_nearer_is_used(tmp_path):
    made = plan(tmp_path, NEAREST + 'torch = "2.5.1"\ncuda = ["12.9", "12.6"]')
    assert pairs(made) == [("2.5.1", "12.4", "12.6")]
    assert "toolkit 12.6 is nearer" in made.left_out[0].reason


def test_rules_and_flags_name_the_toolkit(tmp_path):
    settings = """
        torch = "2.5.1"
        cuda = ["11.8", "12.9"]
        override = [{ when = { cuda = "12.9" }, env = { NEW = "1" } }]
    """
    assert jobs(tmp_path, NEAREST + settings, cuda="12.9")["wheel_cp312_cu124"].env["NEW"] == "1"

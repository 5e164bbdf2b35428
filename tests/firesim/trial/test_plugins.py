import os
import pickle
import subprocess
import sys

import pytest

import firesim
from firesim.parallel.worker import serialize
from firesim.trial import plugins
from firesim.trial.variables import get_trial_columns
from tests.firesim.fixtures import TWO_FIRES, get_trace, run_noiseless_trial, simulate_noiseless_trial


@pytest.fixture(autouse=True)
def restore_plugins():
    before = plugins.get_registered_plugins()
    yield
    plugins.install_plugins(before)


def test_a_registered_plan_uses_its_own_terms():
    def compute_wide_terms(scenario, situation):
        return scenario.plans.model.model_copy(update={"margin_h": 10 * situation.wind_kph})

    firesim.register_plan("wide", compute_wide_terms, caution=3)
    assert (
        run_noiseless_trial(first_plan="wide").measures["planned_line"]
        > 1.2 * run_noiseless_trial(first_plan="model").measures["planned_line"]
    )


def test_a_registered_recovery_is_attempted_and_checked_like_a_builtin():
    def extend_deadline(operation, failure):
        operation.line.envelope.finish_min += 10_000

    firesim.register_recovery("extend", extend_deadline, failures=["ip"])
    firesim.register_recovery("no_op", lambda operation, failure: None, failures=["ip"])
    trial = run_noiseless_trial(recoveries=["extend", "no_op"], dig_rate=100, **{"recovery.1": "no_op"})
    assert trial.events.query("failure_id == 1")["kind"].tolist() == ["failure", "attempt", "recovery"]
    assert get_trace(trial)[:2] == ["ip", "extend"]
    assert trial.measures["recoveries_extend"] == get_trace(trial).count("extend") > 0
    assert trial.measures["recoveries_no_op"] == 0
    assert list(trial.measures) == [column.name for column in get_trial_columns()]


def test_a_registered_measure_becomes_a_column():
    firesim.register_measure("line_cells", lambda end: len(end.world.line_cells), dtype=int)
    measures = run_noiseless_trial().measures
    assert 150 <= measures["fireline_built"] / measures["line_cells"] <= 150 * 2**0.5


def test_a_measure_is_never_overwritten_by_a_varied_key(tmp_path):
    firesim.register_measure("time_limit_h", lambda end: 1)
    with pytest.raises(firesim.InputError, match="'time_limit_h' is both"):
        firesim.sweep("phoenix", 2, vary={"time_limit_h": [5, 6]}, out=tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_builtin_names_are_refused():
    with pytest.raises(firesim.InputError, match="'wind_speed' is taken"):
        firesim.register_measure("wind_speed", len)


def test_an_installed_package_registers_through_its_entry_point(tmp_path):
    (tmp_path / "mine.py").write_text("import firesim\nfiresim.register_measure('answer', lambda end: 42)\n")
    metadata = tmp_path / "mine-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[firesim.plugins]\nmine = mine\n")
    command = [sys.executable, "-m", "firesim", "run", "phoenix", "--json"]
    result = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, check=True
    )
    assert b'"answer": 42' in result.stdout


def test_a_failure_check_runs_only_where_a_scenario_lists_it():
    def is_plan_old(operation):
        age_min = operation.now_min - operation.line.envelope.start_min
        return age_min > 200 and operation.plan_count < 2 and {"age_min": age_min}

    firesim.register_failure("old", lambda op: op.line is not None and is_plan_old(op), recoveries="rm")
    assert get_trace(run_noiseless_trial(recoveries=["rm"])) == []
    trial = run_noiseless_trial({"fireboss.extra_failures": ["old"]}, recoveries=["rm", "wata"])
    assert get_trace(trial) == ["old", "rm"]
    assert trial.measures["failures_old"] == 1
    assert trial.choices[0].compared["age_min"] > 200
    assert trial.events.query("event == 'old'")["detail"].item().startswith("age_min=")


@pytest.mark.parametrize("preferred", ["rm", "rp"])
def test_a_recovery_policy_decides_the_order_unless_a_recovery_is_forced(preferred):
    firesim.register_recovery_policy("mine", lambda operation, failure, recoveries: [preferred])
    options = {"recoveries": ["rm", "rp", "rav"], "dig_rate": 100}
    settings = {"fireboss.recovery_order": "mine", "time_limit_h": 30}
    kinds = ("attempt", "recovery")
    assert set(get_trace(run_noiseless_trial(settings, **options), kinds)) == {preferred}
    assert get_trace(run_noiseless_trial(settings, **options, **{"recovery.1": "rav"}), kinds)[0] == "rav"


def test_a_plan_policy_chooses_the_plans_of_replans_and_later_fires():
    firesim.register_plan_policy("boldest", lambda operation, plans: plans[0])
    settings = {
        "fireboss.plan_choice": "boldest",
        "fireboss.replan_choice": "boldest",
        "fireboss.largest_crew": 4,
    }
    end = simulate_noiseless_trial(TWO_FIRES, settings, recoveries=["rm"], dig_rate=100, bulldozers=8)
    first, *later = end.boss.journal.lines
    assert first.plan == "mbia"
    assert {(line.fire, line.plan) for line in later} == {(0, "shell"), (1, "shell")}


def test_a_planner_class_can_replace_the_process_of_an_operation():
    class LateFireboss(firesim.Fireboss):
        def run_operation(self, operation):
            yield self.env.timeout(120)
            yield from super().run_operation(operation)

    firesim.register_planner("late", LateFireboss)
    usual, late = (simulate_noiseless_trial({"fireboss.planner": name}) for name in ("phoenix", "late"))
    assert late.boss.scheduler.task_log[0].start_min == usual.boss.scheduler.task_log[0].start_min + 120


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({"fireboss.planner": "os.system"}, "fireboss.planner: there is no planner 'os.system'"),
        ({"fireboss.recovery_order": "typo"}, "policy 'typo' must return names from"),
        ({"fireboss.replan_choice": "typo"}, "policy 'typo' must return a plan"),
    ],
)
def test_unknown_names_in_a_scenario_or_from_a_policy_are_rejected(setting, expected):
    firesim.register_recovery_policy("typo", lambda *_: ["rn"])
    firesim.register_plan_policy("typo", lambda *_: "modle")
    with pytest.raises(firesim.InputError, match=expected):
        run_noiseless_trial(setting, recoveries=["rm"], dig_rate=100)


def test_a_plugin_file_reaches_workers_without_being_importable(cli, tmp_path):
    (tmp_path / "my plugin.py").write_text(
        "import os, firesim\n"
        "class Boss(firesim.Fireboss):\n"
        "    def get_process_id(self):\n"
        "        return os.getpid()\n"
        "firesim.register_planner('mine', Boss)\n"
        "firesim.register_measure('pid', lambda end: end.boss.get_process_id(), dtype=int)\n"
    )
    options = "--set", "fireboss.planner=mine", "--trials", 20, "--workers", 2, "--out", tmp_path / "out"
    assert cli("--plugin", tmp_path / "my plugin.py", "sweep", "phoenix", *options).status == 0
    assert firesim.open_dataset(tmp_path / "out").trials["pid"].nunique() == 2


def test_an_error_in_a_plugin_file_is_located(cli, tmp_path):
    (tmp_path / "bad.py").write_text("import firesim\n1 / 0\n")
    outcome = cli("--plugin", tmp_path / "bad.py", "scenarios")
    assert outcome.status == 2
    assert "bad.py, line 2: ZeroDivisionError" in outcome.err
    assert "must be an existing .py file" in cli("--plugin", tmp_path / "none.py", "scenarios").err


def test_a_plugin_file_imports_its_sibling_and_sends_it_by_value(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "sibling_limits.py").write_text("def get_limit():\n    return 42\n")
    (tmp_path / "mine.py").write_text(
        "import os, firesim, sibling_limits\n"
        "os.remove(sibling_limits.__file__)\n"
        "firesim.register_measure('limit', lambda end: sibling_limits.get_limit())\n"
    )
    options = "--trials", 2, "--chunk-trials", 1, "--workers", 2, "--out", tmp_path / "out"
    assert cli("sweep", "phoenix", "--plugin", tmp_path / "mine.py", *options).status == 0
    assert firesim.open_dataset(tmp_path / "out").trials["limit"].tolist() == [42, 42]


@pytest.mark.parametrize(
    ("check", "recovery", "policy", "expected"),
    [
        ("operation.absent", "None", "recoveries", "mine.py, line 2, in <lambda>: AttributeError"),
        ("{'why': 'text'}", "None", "recoveries", "failure 'f' must return a bool or a dict of numbers"),
        ("True", "True", "recoveries", "recovery 'r' must return nothing, or yield SimPy events, got True"),
        ("True", "None", "recoveries.sort()", "policy 'p' must return a list of recovery names, got None"),
    ],
)
def test_an_error_during_a_trial_names_its_plugin(cli, tmp_path, check, recovery, policy, expected):
    (tmp_path / "mine.py").write_text(
        "import firesim\n"
        f"firesim.register_failure('f', lambda operation: {check})\n"
        f"firesim.register_recovery('r', lambda operation, failure: {recovery}, failures='f')\n"
        f"firesim.register_recovery_policy('p', lambda operation, failure, recoveries: {policy})\n"
    )
    settings = "extra_failures=[f]", "recoveries=[r]", "recovery_order=p"
    arguments = "run", "phoenix", *(f"--set=fireboss.{setting}" for setting in settings)
    assert "--plugin FILE.py" in cli(*arguments).err
    outcome = cli(*arguments, f"--plugin={tmp_path / 'mine.py'}")
    assert outcome.status == 2
    assert expected in outcome.err


@pytest.mark.parametrize("apply", [lambda operation: None, ["rm"]])
def test_a_function_with_other_parameters_is_refused_at_registration(apply):
    with pytest.raises(firesim.InputError, match=r"'mine' must be a function of \(operation, failure\)"):
        firesim.register_recovery("mine", apply, failures="ip")


@pytest.mark.parametrize("index", [0, 99, "0"])
def test_a_recovery_cannot_add_a_bulldozer_that_is_in_a_crew_or_does_not_exist(index):
    firesim.register_recovery(
        "add", lambda operation, failure: operation.add_bulldozer(index), failures=["ip"]
    )
    with pytest.raises(ValueError, match=f"in no crew, .* got {index!r}"):
        run_noiseless_trial(recoveries=["add"], dig_rate=100)


def test_a_recovery_that_yields_a_number_raises_an_error_naming_timeout():
    def yield_minutes(operation, failure):
        yield 60

    firesim.register_recovery("wait", yield_minutes, failures=["ip"])
    line = yield_minutes.__code__.co_firstlineno + 1
    with pytest.raises(
        ValueError, match=rf"test_plugins.py, line {line}: .* yield operation.boss.env.timeout"
    ):
        run_noiseless_trial(recoveries=["wait"], dig_rate=100)


def test_annotations_may_name_types_that_are_imported_only_for_type_checking(tmp_path):
    path = tmp_path / "typed_plugin.py"
    path.write_text(
        "import firesim\n"
        "def check(operation: Operation) -> bool:\n    return operation == 1\n"
        "firesim.register_failure('typed', check)\n"
    )
    firesim.load_plugin(path)
    failure = pickle.loads(serialize(plugins.get_registered_plugins()["failure"]["typed"]))
    assert [failure.check(1), failure.check(2)] == [True, False]

def test_animate_replaces_a_foreign_file_only_with_force(cli, tmp_path):
    path = tmp_path / "map.png"
    path.write_text("notes")
    refused = cli("run", "initial-attack", "--animate", path)
    assert (refused.status, path.read_text()) == (2, "notes")
    assert "--force" in refused.err
    assert cli("run", "initial-attack", "--animate", path, "--force").status == 0
    assert path.read_bytes().startswith(b"\x89PNG")


def test_the_text_lists_the_scenario_s_own_variables(cli):
    output = cli("run", "suite/two-fires", "--do", "spread_rate_fire1=0.5").out
    assert ["spread_rate_fire1", "0.5", "m/min"] in [line.split() for line in output.splitlines()]


def test_a_forced_recovery_without_effect_is_reported(cli):
    assert "recovery.99=rm changed nothing" in cli("run", "initial-attack", "--do", "recovery.99=rm").err

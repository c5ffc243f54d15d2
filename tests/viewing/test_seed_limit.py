def test_a_seed_too_large_for_some_games_is_refused(cli):
    status, _, said = cli("record", "run", "--out", "x.gif", "--seed", 2**31 + 1)
    assert status == 2 and "seed must be at most 2,147,483,648" in said

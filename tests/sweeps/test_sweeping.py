"""What a sweep runs, keeps and ranks."""

import json
import shutil
from pathlib import Path

import pytest

import qcade
from qcade.config import recipes, resolve
from qcade.runs.folder import Folder
from qcade.sweeps.search import is_hopeless
from tests.builders import contents, results
from tests.sweeps.setups import SHARED, write_sweep


def sweep(retry_failed=False, **keys):
    return qcade.sweep(write_sweep(**keys), "out", trust=True, retry_failed=retry_failed)


def settings_of(trial):
    return Folder(Path(trial["run"])).read_settings()


def test_the_best_is_found_and_each_trial_is_an_ordinary_run(started):
    done = sweep(seeds=[0, 1], grid={"lr": [1e-9, 0.01]}, test_episodes=30)
    assert (done.best["settings"]["lr"], done.best["mean"]) == (0.01, 5)
    trial = done.trials[1]
    assert qcade.evaluate(trial["run"], 30, 10_001).mean == trial["score"]
    qcade.train(config=Path(trial["run"], "config.toml"), out="alone")
    assert results("alone") == results(trial["run"])
    given = {key: x for key, x in SHARED.items() if key != "test_episodes"} | {"lr": 1e-9}
    qcade.train(**given, seed=1, out="by hand")
    assert results("by hand") == results(trial["run"])
    assert json.loads(Path("out/results.json").read_text())["best"]["mean"] == 5


def test_the_same_command_runs_only_what_is_new(started):
    first = sweep(grid={"gamma": [0.9]})
    kept = contents(first.trials[0]["run"])
    assert sweep(grid={"gamma": [0.9]}).trials == first.trials
    grown = sweep(seeds=[0, 1], grid={"gamma": [0.5, 0.9], "dueling": [True]})
    assert [(job.settings.gamma, job.settings.seed) for job in started[1:]] == [
        (0.5, 0),
        (0.5, 1),
        (0.9, 1),
    ]
    assert [trial["status"] for trial in grown.trials] == ["done"] * 4
    assert len(sweep(grid={"gamma": [0.5]}).trials) == 1
    assert len(sweep(grid={"gamma": [0.9]}, test_episodes=7).trials) == 1
    assert len(started) == 5 and started[-1].trained and started[-1].test.episodes == 7
    assert contents(first.trials[0]["run"]) == kept


def test_a_moved_sweep_carries_on_past_a_cut_line_and_a_deleted_run(started):
    run = sweep(seeds=[0, 1]).trials[1]["run"]
    shutil.rmtree(run)
    with Path("out/outcomes.jsonl").open("a") as log:
        log.write('{"setup": 0, "se')
    Path("out").rename("moved")
    for _ in range(2):
        assert qcade.sweep("sweep.toml", "moved").best["seeds"] == 2
    assert [job.settings.seed for job in started] == [0, 1, 1]


def test_deleted_weights_change_no_score(started):
    first = sweep(seeds=[0, 1], steps=100)
    for file in Path(first.trials[0]["run"]).rglob("*.safetensors"):
        file.unlink()
    assert sweep(seeds=[0, 1], steps=100).trials == first.trials and len(started) == 2


def test_defaults_are_resolved_once(started, monkeypatch):
    sweep(grid={"gamma": [0.9]})
    monkeypatch.setitem(recipes.VECTOR, "target_tau", 0.777)
    monkeypatch.setattr(resolve, "environment_defaults", lambda *_: {"env_args": {"pay": 9}})
    first, later = map(settings_of, sweep(grid={"gamma": [0.9, 0.5]}).trials)
    assert later.env_args == first.env_args == {}
    assert later.target_tau == first.target_tau != 0.777


def test_an_ablation_does_not_also_switch_recipes(started):
    trials = sweep(env="CartPole-v1", steps=50, grid={"flicker": [0, 0.5]}).trials
    assert {settings_of(trial).target_tau for trial in trials} == {recipes.VECTOR["target_tau"]}


def test_trials_from_before_an_edit_are_kept_but_not_ranked(started, caplog):
    old, source = sweep(), Path("game.py").read_text()
    Path("game.py").write_text(source.replace("pay=1.0", "pay=0.5"))
    new = sweep()
    assert [x["mean"] for x in (*old.ranking, *new.ranking)] == [5, 2.5]
    assert "game.py has changed" in caplog.text
    Path("game.py").write_text(source)
    assert sweep().trials == old.trials and len(started) == 2


RULES = """
import gymnasium

def distance(predicted, target):
    return (predicted - target).abs()

def doubled(env):
    return gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)
"""


@pytest.mark.slow
def test_the_users_rules_and_wrappers_are_swept_trusted_and_watched(started, cli):
    Path("rules.py").write_text(RULES)
    keys = dict(optimizer="torch.optim:AdamW", steps=300)
    for grid in ({"loss": ["rules.py:distance"]}, {"wrappers": [["rules.py:doubled"]]}):
        status, _, said = cli("sweep", write_sweep(env="CartPole-v1", grid=grid), "--dry-run")
        assert status == 2 and "rules.py" in said and "--trust" in said
    variants = [{"name": "loss", "loss": "rules.py:distance"}, {"name": "plain"}]
    variants.append({"name": "wrapped", "wrappers": ["rules.py:doubled"]})
    first = sweep(variant=variants, **keys).trials
    assert [trial["score"] for trial in first] == [5, 5, 10]
    assert settings_of(first[0]).loss == f"{Path('rules.py').absolute()}:distance"
    Path("rules.py").write_text(RULES.replace("2 * reward", "3 * reward"))
    second = sweep(variant=variants, **keys).trials
    assert [a["run"] == b["run"] for a, b in zip(first, second, strict=True)] == [
        False,
        True,
        False,
    ]
    assert second[2]["score"] == 15


def test_a_dataset_lends_its_keywords_and_is_watched(started, cli, caplog):
    pytest.importorskip("minari")
    keys = dict(steps=50, demos="shown", demo_updates=2)
    write_sweep(**keys)
    collect = ("collect", "game.py:Game", "--policy", "random", "--env-arg", "pay=2")
    cli(*collect, "--out", "shown")
    (first,) = sweep(**keys).trials
    assert (first["status"], settings_of(first).env_args) == ("done", {"pay": 2})
    assert sweep(**keys).trials == [first]
    cli(*collect, "--out", "shown")
    assert sweep(**keys).trials[0]["run"] != first["run"] and "shown has changed" in caplog.text
    with pytest.raises(qcade.UsageError, match="collected with pay 2, and here that is 3"):
        sweep(**keys, env_args={"pay": 3})


def test_an_edit_during_a_sweep_stops_it(started):
    with pytest.raises(qcade.RunError, match="changed during the sweep"):
        sweep(grid={"env_args.fault": ["editing", ""]})
    first, second = json.loads(Path("out/results.json").read_text())["trials"]
    assert "changed while this trial ran" in first["cause"]
    assert (first["status"], second["status"]) == ("failed", "pending")


def test_failures_are_marked_with_their_causes_and_can_be_retried(started, cli):
    variants = [
        {"name": "unbuilt", "env_args": {"fault": "building"}},
        {"name": "broken", "env_args": {"fault": "stepping"}},
        {"name": "wild", "lr": 1e12, "reward_scale": 1e12, "env_args": {"pay": 1e30}},
        {"name": "sound"},
    ]
    *failed, sound = sweep(variant=variants).trials
    for trial, cause in zip(failed, ("no licence", "cartridge fell out", "diverged"), strict=True):
        assert (trial["status"], trial["score"]) == ("failed", None) and cause in trial["cause"]
    assert sound["status"] == "done"
    Path("mended").touch()
    status, output, _ = cli("sweep", "sweep.toml", "--out", "out")
    assert status == 0 and "3 failed, 1 done" in output and "OSError: the cartridge" in output
    statuses = [trial["status"] for trial in sweep(True, variant=variants).trials]
    assert statuses == ["failed", "done", "failed", "done"]


def test_nothing_but_failures_is_an_error(started, cli):
    write_sweep(env_args={"fault": "stepping"})
    status, output, _ = cli("sweep", "sweep.toml", "--trust", "--json")
    assert (status, json.loads(output)["best"]) == (1, None)
    assert Path("runs/sweep/trials.csv").exists()


def test_the_pruner_compares_with_the_median_of_enough_rivals():
    rivals = [[(100, 0), (200, value)] for value in (1, 5, 9)]
    assert is_hopeless([(100, 4), (200, 3)], rivals)
    assert not is_hopeless([(100, 6), (200, 3)], rivals)
    assert not is_hopeless([(100, -9), (200, -9)], rivals[:2])


def test_a_search_prunes_the_hopeless_and_carries_on(started):
    space = {"gamma": {"low": 0.1, "high": 0.5}, "env_args.pay": [1, 0.01], "burn_in": [0, 1]}
    keys = dict(seeds=[0, 1], steps=200, eval_every=50, log_every=50)
    first = sweep(search={"trials": 8, **space}, **keys)
    assert len(first.trials) == 16 and first.skipped
    assert all(0.1 <= trial["settings"]["gamma"] <= 0.5 for trial in first.trials)
    pruned = [trial for trial in first.trials if trial["status"] == "pruned"]
    assert any(trial["varied"]["env_args.pay"] == 0.01 for trial in pruned)
    assert all(x["steps"] < 200 if x["seed"] == 0 else not Path(x["run"]).exists() for x in pruned)
    assert first.best["varied"]["env_args.pay"] == 1
    more = sweep(search={"trials": 9, **space}, **keys)
    assert more.trials[:16] == first.trials and len(more.trials) == 18


def test_a_search_ends_when_it_has_tried_everything(started):
    done = sweep(steps=50, search={"trials": 9, "n_step": {"low": 1, "high": 2}})
    assert sorted(trial["varied"]["n_step"] for trial in done.trials) == [1, 2]


def test_eval_tests_every_trial_again_and_changes_nothing(started, cli):
    trials, before = sweep(seeds=[0, 1], lr=1e-9).trials, contents("out")
    flags = ("--episodes", 9, "--seed", 4, "--env-arg", "pay=10", "--json")
    again = json.loads(cli("eval", "out", *flags)[1])["trials"]
    alone = [json.loads(cli("eval", trial["run"], *flags)[1])["mean"] for trial in trials]
    assert [trial["score"] for trial in again] == alone != [trial["score"] for trial in trials]
    assert contents("out") == before
    assert "is a sweep" in cli("export", "out", "--out", "x.onnx")[2]


def test_a_report_ranks_shows_effects_and_escapes_names(started, cli):
    variants = [{"name": "<script>$x$"}, {"name": "b", "dueling": False}]
    sweep(steps=100, variant=variants, grid={"env": ["game.py:Game", "CartPole-v1"]})
    for name in ("report.html", "report.png"):
        assert cli("report", "out", "--out", name)[0] == 0
    page = Path("report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;$x$" in page
    assert page.count("<h2>Effect of variant</h2>") == page.count("<h2>Training return</h2>") == 2
    assert "Interquartile mean" in page


def test_a_report_shows_what_is_pending_or_failed_and_outlives_weights(started, cli):
    variants = [{"name": "good"}, {"name": "poor", "env_args": {"pay": 0.1}}]
    variants.append({"name": "broken", "env_args": {"fault": "stepping"}})
    trials = sweep(seeds=[0, 1, 2], steps=200, variant=variants).trials

    def report():
        status, output, _ = cli("report", "out", "--out", "a.html", "--json")
        assert status == 0
        return Path("a.html").read_text(), json.loads(output)["table"]

    page, table = report()
    assert "3 trials failed" in page and "cartridge fell out" in page and "clearly" not in page
    assert "Mean test return" in page and "over 4 fresh episodes" in page
    Path(trials[0]["run"], "model.safetensors").unlink()
    Path(trials[1]["run"], "config.toml").write_text("")
    page, after = report()
    assert after == table and "The weights of 1 finished trial are missing" in page
    log = Path("out/outcomes.jsonl")
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:5]))
    page, table = report()
    assert "4 of 9 trials are pending" in page and "clearly" not in page
    assert "poor, seed 2 (unfinished)" in page
    assert [(row["settings"], row["status"], row["seeds"]) for row in table] == [
        ("good", "finished", 3),
        ("poor", "2 done, 1 pending", 2),
        ("broken", "3 pending", 0),
    ]


def test_a_damaged_record_is_refused(started):
    sweep(steps=50)
    ledger = Path("out/sweep.json")
    for damage in (ledger.read_text()[:50], ledger.read_text().replace('"000"', '"../.."')):
        ledger.write_text(damage)
        with pytest.raises(qcade.UsageError, match="damaged"):
            sweep(steps=50)

import json
import re
import shutil

import pytest

import steerworld as sw
from steerworld.evaluation.report import charts
from steerworld.evaluation.report.runs import read_runs

from helpers import TINY, Kitchen, Script, run

HOSTILE = (
    '</div><script>document.title = "run"</script><img src=x onerror="document.title = 1"> {{ 7 * 7 }}' + "w" * 300
)


def stored(folder, successes, *, seed=0, summary=None, command="agent train", **settings):
    folder.mkdir(parents=True)
    record = {"version": 1, "command": command, "inputs": {"environment": "e"}, "settings": {"seed": seed, **settings}}
    (folder / "run.json").write_text(json.dumps(record))
    rows = [
        {"iteration": n, "success": one, "real_steps": 50, "gate_weights": [0, 0, one]}
        for n, one in enumerate(successes, 1)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if summary is not None:
        (folder / "summary.json").write_text(json.dumps(summary))
    return folder


def demo(folder, interval):
    rates = {"real_success_before": 0.4, "real_success_after": 0.5, "simulated_success": 0.9}
    rates |= {f"real_success_{when}_interval": [0.3, 0.6] for when in ("before", "after")}
    rest = {"tasks": 9, "environment": "e", "scored_on": "valid", "world_exact_match": 0.9, "rejected_episodes": 0.0}
    return stored(folder, [], command="demo", summary=rates | rest | {"gain_interval": interval})


def page_of(tmp_path, *runs, **options):
    sw.report(runs, tmp_path / "page.html", overwrite=True, **options)
    return (tmp_path / "page.html").read_text()


def test_a_gain_is_claimed_only_when_its_interval_allows(tmp_path):
    assert "Real success rose from 40.0% to 50.0%" in page_of(tmp_path, demo(tmp_path / "a", [0.01, 0.19]))
    page = page_of(tmp_path, demo(tmp_path / "b", [-0.01, 0.21]))
    assert "did not clearly change" in page and "+40.0 points from reality" in page


def test_a_demo_does_not_show_the_refreshed_world_of_one_that_it_replaced(tmp_path):
    folder, logs = demo(tmp_path / "demo", [0.01, 0.19]), run(Kitchen(), Script("look"), ["kitchen"], max_steps=1)
    sw.write_episodes(folder / "episodes" / "after.jsonl.gz", logs)
    sw.train_world(logs, folder / "world", sw.WorldSettings(compact=TINY, steps=1, batch_tokens=300))
    agent = stored(folder / "agent", [0.5], summary={})
    (agent / "world" / "model").mkdir(parents=True)
    assert sw.report(folder, tmp_path / "page.html")["episodes"] == 1


def test_seeds_share_a_line_with_their_range_as_its_band(tmp_path):
    runs = [stored(tmp_path / str(seed) / "run", some, seed=seed) for seed, some in enumerate(([0, 0.5], [0.5, 1, 1]))]
    success, gate = charts.charts_of(read_runs([*runs, stored(tmp_path / "other", [1, 1], tasks=3)]))

    def values(points):
        return [
            round((charts.BOTTOM - float(pair.split(",")[1])) / (charts.BOTTOM - charts.TOP), 2)
            for pair in points.split()
        ]

    both, other = success.lines
    assert (success.x_label, both.label, other.band, len(gate.lines)) == ("real steps", "0/run and 1 like it", "", 6)
    assert values(both.points) == [0.25, 0.5, 0.75] and values(both.band) == [0, 0.25, 0.5, 1, 0.75, 0.5]


def test_runs_with_one_seed_are_not_taken_for_repeats(tmp_path):
    success, _ = charts.charts_of(read_runs([stored(tmp_path / name, [0, 1]) for name in "ab"]))
    assert [line.label for line in success.lines] == ["a", "b"]


def test_a_run_that_is_being_written_is_read_as_far_as_it_got(tmp_path):
    run = stored(tmp_path / "run", [float("nan"), 0.2, None, 0.6])
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"iteration": 4, "succ')
    page = page_of(tmp_path, run)
    assert "from 20.0% to 60.0%" in page and "has not finished" in page


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("run.json", "[]", "lacks its command"),
        ("run.json", '{"version": 9, "command": "x", "settings": {}}', "upgrade steerworld"),
        ("metrics.jsonl", "oops\n{}\n", "line 1 is no JSON object"),
        ("metrics.jsonl", '{"success": "high"}\n', "line 1 has a success that is no number"),
    ],
)
def test_a_damaged_run_is_named_and_nothing_is_written(tmp_path, file, text, message):
    (stored(tmp_path / "run", [1]) / file).write_text(text)
    with pytest.raises(sw.SteerworldError, match=message):
        page_of(tmp_path, tmp_path / "run")
    assert not (tmp_path / "page.html").exists()


@pytest.fixture
def hostile(tmp_path):
    """A page with everything in it, and with markup in the logs, the task's name and a warning."""
    step = sw.Step(action=sw.Action(text=HOSTILE), observation=HOSTILE + "<|im_end|>")
    task = sw.Task(id=HOSTILE, spec=sw.Spec(task=HOSTILE))
    sw.write_episodes(tmp_path / "a.jsonl", [sw.Episode(task=task, steps=(step,), outcome="success")])
    sw.train_world(tmp_path / "a.jsonl", tmp_path / "world", sw.WorldSettings(compact=TINY, steps=20, batch_tokens=100))
    runs = (
        demo(tmp_path / "d", [0, 0.2]),
        stored(tmp_path / "r", [0, 1], summary={"warnings": [HOSTILE]}),
        tmp_path / "world",
    )
    page_of(tmp_path, *runs, data=tmp_path / "a.jsonl")
    return tmp_path / "page.html"


def test_text_stays_text(hostile):
    page = hostile.read_text()
    assert not re.search("<script|<img|https?://", page) and "&lt;script&gt;" in page and "{{ 7 * 7 }}" in page


@pytest.mark.full
def test_the_page_in_a_browser(hostile):
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "this test needs Chromium on PATH"
    with sync_playwright() as driver:
        browser, grounds, asked = driver.chromium.launch(executable_path=chromium), set(), []
        for scheme, width in (("light", 1200), ("dark", 360)):
            page = browser.new_page(color_scheme=scheme, viewport={"width": width, "height": 800})
            page.on("request", lambda request: asked.append(request.url))
            page.goto(hostile.as_uri())
            assert page.title() == "steerworld report: d and others" and page.locator("script, img").count() == 0
            assert page.locator(".real").first.text_content() == HOSTILE + "<|im_end|>"
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            real, predicted = (page.locator(name).first.bounding_box() for name in (".real", ".predicted"))
            assert (real["y"] == predicted["y"]) == (width > 600)
            assert page.locator(".headline").first.bounding_box()["y"] < 150
            grounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(grounds) == 2 and set(asked) == {hostile.as_uri()}


@pytest.mark.full
def test_metrics_go_to_the_trackers_only_when_asked(tmp_path, episodes, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    homes = dict.fromkeys(("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"), str(tmp_path))
    for name, value in {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", **homes}.items():
        monkeypatch.setenv(name, value)
    settings = sw.CloneSettings(compact=TINY, steps=20, batch_tokens=100, successes_only=False)
    with sw.tracking("tensorboard", "wandb"):
        sw.clone_agent(episodes[:3], tmp_path / "a", settings)
    sw.clone_agent(episodes[:3], tmp_path / "b", settings)
    logged = [(row["step"], pytest.approx(row["loss"])) for row in read_runs([tmp_path / "a"])[0].metrics]
    events = EventAccumulator(str(tmp_path / "a/tensorboard")).Reload().Scalars("loss")
    assert [(event.step, event.value) for event in events] == logged != []
    [offline] = (tmp_path / "a/wandb").glob("offline-run-*/*.wandb")
    assert b"gradient_norm" in offline.read_bytes()
    assert not {"tensorboard", "wandb"} & {path.name for path in (tmp_path / "b").iterdir()}

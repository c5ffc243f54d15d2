"""The page in headless Chromium, served by the real commands."""

import contextlib
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import minari
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import qcade
from qcade.watch.address import Address
from qcade.watch.modes import Demonstration, play
from qcade.watch.server import Server
from tests.waiting import wait_until
from tests.watch.conftest import GAMES
from tests.watch.games import MARKUP
from tests.watch.pages import game

pytestmark = pytest.mark.slow

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
PHONE = {"viewport": {"width": 390, "height": 664}, "has_touch": True, "is_mobile": True}
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if not found:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET)


@contextlib.contextmanager
def tab(browser, url, **device):
    faults = []

    def logged(line):
        if line.type == "error" and "WebSocket connection" not in line.text:  # a retry may fail
            faults.append(line.text)

    with browser.new_page(**device) as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", logged)
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.goto(url)
        yield page
    assert not faults


@contextlib.contextmanager
def opened(browser, *words, **device):
    """The page, with the command's process as its `process`."""
    command = [sys.executable, "-m", "qcade", *words, "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Watch at")).split()[2]
            with tab(browser, url, **device) as page:
                expect(page.locator("#pause")).to_be_enabled()
                page.process = process
                yield page
        finally:
            process.terminate()
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode in (143, -9)


@contextlib.contextmanager
def played_on_a_phone(browser, name, **env_args):
    """The page and its game, served from this process."""
    playback, stop = Demonstration(game(name, **env_args), None), threading.Event()
    with Server(Address(port=0, browser=False)) as server, ThreadPoolExecutor(1) as pool:
        serving = pool.submit(play, playback, server, stop.is_set)
        try:
            with tab(browser, server.url, **PHONE) as page:
                expect(page.locator("#badge")).to_have_text("Your move")
                yield page, playback.game
        finally:
            stop.set()
        serving.result()


def set_hidden(page, hidden):
    """Under automation Chromium keeps every tab visible, so the page is told as it would be."""
    page.evaluate(
        """(value) => {
            Object.defineProperty(document, "hidden", { value, configurable: true });
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def touch(page, selector, moves=()):
    """Puts a finger down and drags it upwards. Calling the result lifts it."""
    box, session = page.locator(selector).bounding_box(), page.context.new_cdp_session(page)
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def send(kind, *points):
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": list(points)})

    send("touchStart", {"x": x, "y": y})
    for pixels in moves:
        send("touchMove", {"x": x, "y": y - pixels})
    return lambda: send("touchEnd")


def pause_at_a_new_episode(page):
    """Returns that episode's seed."""
    page.click("#pause")
    expect(page.locator("#pause")).to_contain_text("Play")
    episode = int(page.text_content("#episode"))
    page.keyboard.press("r")
    expect(page.locator("#episode")).to_have_text(str(episode + 1))
    return episode


def contrast(page, selector):
    """WCAG's ratio between a text and its card. Nothing around it may be translucent."""
    colours = page.locator(selector).evaluate(
        """(text) => [getComputedStyle(text).color, getComputedStyle(text.closest(".card"))
            .backgroundColor].map((colour) => colour.match(/\\d+/g).map(Number))"""
    )
    expect(page.locator(selector).locator("..")).to_have_css("opacity", "1")
    linear = ((np.array(colours) / 255 + 0.055) / 1.055) ** 2.4
    lightness = linear @ [0.2126, 0.7152, 0.0722] + 0.05
    return lightness.max() / lightness.min()


def test_pause_stops_the_frames_and_steps_show_the_agents_values(browser, train):
    agent = train("CartPole-v1").agent
    with opened(browser, "watch", "run") as page:
        expect(page.locator("#episode")).not_to_have_text("1")
        env = agent.make_env()
        obs, _ = env.reset(seed=pause_at_a_new_episode(page))
        before = page.inner_html("main")
        page.wait_for_timeout(600)
        assert page.inner_html("main") == before
        for step in range(4):
            expect(page.locator("#step-count")).to_have_text(str(step))
            q, action = agent.q_values(obs), agent.act(obs)
            shown = page.locator(".action .q").all_text_contents()
            assert list(map(float, shown)) == pytest.approx(q, abs=6e-4)
            widths = [bar.bounding_box()["width"] for bar in page.locator(".bar").all()]
            assert widths[action] > widths[1 - action]
            assert page.text_content(".chosen .name") == ["left", "right"][action]
            obs = env.step(action)[0]
            page.click("#step")
        expect(page.locator("#step-count")).to_have_text("4")
        assert page.inner_html("#screen") not in before
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#badge")).to_have_text("1 step back")
        assert page.locator(".action .q").all_text_contents() == shown
        page.keyboard.press("s")
        expect(page.locator("#saliency")).to_have_attribute("aria-pressed", "true")
        heats = "rows => rows.map((row) => Number(row.style.getPropertyValue('--heat')))"
        assert len(set(page.locator("#numbers div").evaluate_all(heats))) == 4
        page.keyboard.press("p")
        page.focus("#speed")
        page.select_option("#speed", "4")
        for key in "+--+--":
            page.keyboard.press(key)
        page.wait_for_timeout(2_200)  # from here on, the menu shows what the server has
        expect(page.locator("#speed")).to_have_value("1")
        expect(page.locator("#speed")).to_be_focused()
        page.set_viewport_size({"width": 340, "height": 700})
        assert page.evaluate("() => document.documentElement.scrollWidth") <= 340


def test_a_person_plays_a_text_game_whose_markup_stays_text(browser, train):
    train(out=MARKUP, env_args={"length": 10_000})
    with opened(browser, "watch", MARKUP) as page:
        pause_at_a_new_episode(page)
        page.keyboard.press("j")
        expect(page.locator("#drive")).to_contain_text("Hand back")
        for key, place in [("ArrowRight", 1), ("1", 2), ("ArrowLeft", 1)]:
            page.keyboard.press(key)
            expect(page.locator("#text")).to_have_text(f"{MARKUP} at {place}")
        page.keyboard.press("p")
        expect(page.locator("#badge")).to_have_text("Your move")
        page.click(".action >> nth=1")
        expect(page.locator("#step-count")).to_have_text("4")
        page.keyboard.press("j")
        expect(page.locator("#badge")).to_be_hidden()
        assert MARKUP in page.text_content("#run")
        assert MARKUP in page.text_content(".forbidden")
        assert contrast(page, ".forbidden .name") >= 4.5
        assert (page.locator("img").count(), page.title()) == (1, f"{MARKUP} · qcade")
        qcade.resume(MARKUP, steps=90)
        expect(page.locator("#status")).to_have_text("weights of step 90")


def test_training_pauses_from_the_page_and_a_hidden_tab_hears_of_its_end(browser):
    words = "train CartPole-v1 --watch --out run --steps 1B --log-every 50"
    with opened(browser, *words.split()) as page:
        expect(page.locator("#curves")).to_contain_text("Epsilon")
        first = page.text_content("#status")
        expect(page.locator("#status")).not_to_have_text(first)  # newer weights have come
        page.click("#pause-training")
        expect(page.locator("#training-status")).to_contain_text("Paused")
        logged = Path("run/metrics.jsonl").read_text()
        page.wait_for_timeout(600)
        assert Path("run/metrics.jsonl").read_text() == logged
        set_hidden(page, True)
        page.process.terminate()
        page.process.wait(60)
        set_hidden(page, False)
        expect(page.locator("#status")).to_have_text("The run has ended")
        status = page.text_content("#training-status")
        assert status.startswith("Interrupted") and status.endswith("saved in run")
        assert "left" not in status
        page.set_viewport_size({"width": 700, "height": 700})
        drawn_to_size = "(all) => all.every((canvas) => canvas.width === canvas.clientWidth)"
        wait_until(lambda: page.locator("#curves canvas").evaluate_all(drawn_to_size), 30)
    assert Path("run/checkpoint/manifest.json").exists()


def test_a_crash_and_a_later_command_on_the_same_port_are_told_truly(browser, train):
    status = dict(paused=False, stopped_by=None, folder="old", step=5, steps=9, epsilon=1)
    with contextlib.ExitStack() as tabs:
        with Server(Address(port=0, browser=False)) as server:
            server.start(lambda command: None, env="Old", run="old", algo="dqn")
            server.publish("training", **status, seconds_left=30)
            server.publish("curves", curves=[{"title": "Old curve", "x": [1], "y": [1]}])
            page = tabs.enter_context(tab(browser, server.url))
            port = server.listener.getsockname()[1]
            expect(page.locator("#training-status")).to_contain_text("30 s left")
            server.publish = lambda *_, **__: None  # as after a kill, there are no last words
        expect(page.locator("#training-status")).to_contain_text("No longer connected")
        assert "left" not in page.text_content("#training-status")

        crash = threading.Event()

        def on_metrics(row):
            if row["step"] == 30 and crash.wait(60):
                raise OSError("the cable fell out")

        with ThreadPoolExecutor(1) as pool:
            options = dict(watch=True, port=port, browser=False, on_metrics=on_metrics)
            training = pool.submit(train, out="new", **options)
            expect(page.locator("#run")).to_contain_text("new")
            expect(page.locator("#notice")).to_contain_text("Starting the game")
            assert "Old" not in page.text_content("body")
            crash.set()
            assert isinstance(training.exception(60), OSError)
        expect(page.locator("#status")).to_have_text("The run has failed")
        assert page.text_content("#notice") == "the cable fell out"
        assert page.text_content("#training-status").startswith("Failed · step 30 of 60")
        assert "Epsilon" in page.text_content("#curves")


def test_on_a_phone_a_tap_is_one_move_and_scrolling_is_none(browser):
    with played_on_a_phone(browser, "Snake") as (page, snake):
        for button in page.locator("#arrows button").all():
            box = button.bounding_box()
            assert min(box["width"], box["height"]) >= 44
            assert box["y"] + box["height"] <= PHONE["viewport"]["height"]
        for key in ("up", "left", "down"):
            page.tap(f"[data-key={key}]")
        page.keyboard.press("ArrowDown", delay=400)
        touch(page, "[data-key=down]", moves=(20, 40, 60))()
        wait_until(lambda: page.evaluate("scrollY") > 0, 30)
        page.locator(".action >> nth=1").scroll_into_view_if_needed()
        touch(page, ".action >> nth=1", moves=(20, 40, 60))()
        page.wait_for_timeout(400)
        assert [action for _, action in snake.moves] == [0, 0, 0, 1]


def test_a_finger_holds_a_button_and_a_hidden_tab_stops_the_game(browser):
    with played_on_a_phone(browser, ":Paddle", length=10**6) as (page, paddle):
        lift = touch(page, "[data-key=fire]")
        wait_until(lambda: len(paddle.moves) >= 3, 30)
        lift()
        wait_until(lambda: paddle.moves[-1] == (0, 0), 30)
        assert paddle.moves[:3] == [(0, 9)] * 3
        bars, last = (page.locator(x).bounding_box() for x in ("#bars", ".action >> nth=17"))
        assert last["y"] + last["height"] <= bars["y"] + bars["height"] + 1
        set_hidden(page, True)
        page.wait_for_timeout(500)
        steps = len(paddle.moves)
        page.wait_for_timeout(300)
        assert len(paddle.moves) == steps
        set_hidden(page, False)
        wait_until(lambda: len(paddle.moves) > steps, 30)


def test_a_person_plays_connect_four_by_touch(browser, train):
    agent = train("ConnectFour", steps=2, eval_episodes=0).agent
    env = agent.make_env()
    obs, info = env.reset()
    with opened(browser, "watch", "run", **PHONE) as page:
        page.select_option("#seat", "1")
        expect(page.locator("#board .first")).to_have_count(1)
        opening = agent.act(obs, info["action_mask"])
        assert page.get_attribute("#board .first", "data-index") == str(opening)
        shown = list(map(float, page.locator(".action .q").all_text_contents()))
        assert shown == pytest.approx(agent.q_values(env.step(opening)[0]), abs=6e-4)
        before = page.inner_html("#board")
        page.select_option("#strength", "50")
        page.tap("#board button >> nth=2")
        expect(page.locator("#board .first")).to_have_count(2)
        assert page.get_attribute("#board .second", "data-index") == "2"
        expect(page.locator("#notice")).to_be_hidden()
        page.tap("#undo")
        expect(page.locator("#board .second")).to_have_count(0)
        assert page.inner_html("#board") == before
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_any_other_game_for_two_has_a_button_for_each_legal_move(browser):
    nim = f"{GAMES.parents[1]}/selfplay/games.py:Nim"
    with played_on_a_phone(browser, nim, stones=5) as (page, _):
        page.tap("#others button >> nth=2")
        expect(page.locator("#others button")).to_have_text(["0", "1"])
        page.tap("#others button >> nth=1")
        expect(page.locator("#last-score")).to_have_text("-1")


def test_the_search_shows_its_visits(browser):
    with opened(browser, "plan", "TicTacToe", "--playouts", "30", "--watch") as page:
        page.click("#pause")
        expect(page.locator("#pause")).to_contain_text("Play")
        page.keyboard.type("b" * 20)
        expect(page.locator("#back")).to_be_disabled()
        visits = [int(text.split()[0]) for text in page.locator(".visits").all_text_contents()]
        assert (len(visits), sum(visits)) == (9, 30)


def test_a_kill_loses_only_the_open_game(browser):
    words = "play", f"{GAMES}:Corridor", "--env-arg", "length=2", "--out", "shown"
    with opened(browser, *words) as page:
        for arrow, choice in [("ArrowLeft", "#discard"), ("ArrowRight", "#keep")]:
            page.keyboard.press(arrow)
            page.keyboard.press(arrow)
            page.click(choice)
        expect(page.locator("#status")).to_have_text("1 game kept")
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#step-count")).to_have_text("1")
        page.process.kill()
        expect(page.locator("#status")).to_have_text("Not connected")
    [episode] = minari.MinariDataset("shown/data")
    assert (episode.actions.tolist(), episode.terminations.tolist()) == ([1, 1], [False, True])

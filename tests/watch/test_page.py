"""The page in headless Chromium, served by the real commands."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import qcade

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=document.title='ran'>"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if not found:
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=QUIET)


@contextlib.contextmanager
def opened(browser, *words):
    command = [sys.executable, "-m", "qcade", *words, "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("Watch at")).split()[2]
            with browser.new_page() as page:
                faults = []
                page.on("pageerror", lambda error: faults.append(error))
                page.on("console", lambda line: line.type == "error" and faults.append(line.text))
                page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
                page.goto(url)
                expect(page.locator("#pause")).to_be_enabled()
                yield page
            assert not faults
        finally:
            process.terminate()
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == 143


def pause_at_a_new_episode(page):
    """Returns that episode's seed."""
    page.click("#pause")
    expect(page.locator("#pause")).to_contain_text("Play")
    episode = int(page.text_content("#episode"))
    page.keyboard.press("r")
    expect(page.locator("#episode")).to_have_text(str(episode + 1))
    return episode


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
        page.keyboard.press("+")
        expect(page.locator("#speed")).to_have_value("2")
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
            page.keyboard.press("n")
            expect(page.locator("#text")).to_have_text(f"{MARKUP} at {place}")
        page.keyboard.press("p")
        expect(page.locator("#badge")).to_have_text("Your move")
        page.click(".action >> nth=1")
        expect(page.locator("#step-count")).not_to_have_text("3")
        page.keyboard.press("j")
        expect(page.locator("#badge")).to_be_hidden()
        assert MARKUP in page.text_content("#run")
        assert MARKUP in page.text_content(".forbidden")
        assert (page.locator("img").count(), page.title()) == (1, f"{MARKUP} · qcade")
        qcade.resume(MARKUP, steps=90)
        expect(page.locator("#status")).to_have_text("weights of step 90")


def test_training_pauses_from_the_page_and_still_obeys_a_signal(browser):
    words = (
        "train",
        "CartPole-v1",
        "--watch",
        "--out",
        "run",
        "--steps",
        "1B",
        "--log-every",
        "50",
    )
    with opened(browser, *words) as page:
        expect(page.locator("#curves")).to_contain_text("Epsilon")
        first = page.text_content("#status")
        expect(page.locator("#status")).not_to_have_text(first)  # newer weights have come
        page.click("#pause-training")
        expect(page.locator("#training-status")).to_contain_text("Paused")
        logged = Path("run/metrics.jsonl").read_text()
        page.wait_for_timeout(600)
        assert Path("run/metrics.jsonl").read_text() == logged
    assert Path("run/checkpoint/manifest.json").exists()


def test_keys_combine_into_joystick_positions(browser, train):
    train()
    atari = ["NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE"]
    cases = [
        ([" ", "ArrowLeft"], atari, 5),
        (["ArrowUp"], atari, 2),
        ([], atari, None),
        (["ArrowRight", "z", "x"], ["NOOP", "right", "right+A", "right+B", "right+A+B"], 4),
        (["ArrowUp"], ["nothing", "left engine", "main engine", "right engine"], 2),
    ]
    ask = "async ([keys, names]) => (await import('./joystick.js')).actionFor(new Set(keys), names)"
    with opened(browser, "watch", "run") as page:
        assert [page.evaluate(ask, case[:2]) for case in cases] == [case[2] for case in cases]

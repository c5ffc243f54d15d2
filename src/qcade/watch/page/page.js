// Keeps the connection, and sends the controls.

import { $, draw } from "./draw.js";
import { Joystick, positionOf } from "./joystick.js";

const RETRY_MILLISECONDS = 1500;
// Frames that were already on their way must not undo what the person has just chosen.
const ECHO_MILLISECONDS = 2000;
const MENUS = ["speed", "seat", "strength"];

const latest = {};
const chosen = {};
const joystick = new Joystick(send);
let socket = null;

function send(action, value) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ do: action, value }));
}

function current(action, reported) {
  const own = chosen[action];
  return own && performance.now() < own.until ? own.value : reported;
}

function choose(action, value) {
  chosen[action] = { value, until: performance.now() + ECHO_MILLISECONDS };
  send(action, value);
  setTimeout(showMenus, ECHO_MILLISECONDS + 10);
}

function showMenus() {
  for (const id of MENUS.filter((id) => latest.frame?.[id] !== undefined)) {
    const value = JSON.stringify(current(id, latest.frame[id]));
    if ($(`#${id}`).value !== value) $(`#${id}`).value = value;
  }
}

function redraw(kinds = Object.keys(latest)) {
  draw(latest, kinds, socket !== null);
  showMenus();
}

function receive(message) {
  // Another command now has this port, and nothing of the old one may stay on the page.
  if (message.session && latest.about && message.session !== latest.about.session) location.reload();
  if (message.kind === "frame") delete latest.notice;
  latest[message.kind] = message;
  redraw([message.kind]);
}

// A hidden tab stays connected to hear how the command ends, but nothing is played for it.
function connect() {
  socket = new WebSocket(`ws://${location.host}/socket${document.hidden ? "?hidden" : ""}`);
  socket.onopen = () => send("visible", !document.hidden);
  socket.onmessage = ({ data }) => {
    send("seen");
    receive(JSON.parse(data));
  };
  socket.onclose = () => {
    socket = null;
    redraw([]);
    setTimeout(connect, RETRY_MILLISECONDS);
  };
}

function changeSpeed(by) {
  const menu = $("#speed");
  menu.selectedIndex = Math.max(0, Math.min(menu.length - 1, menu.selectedIndex + by));
  choose("speed", Number(menu.value));
}

const toggle = (action, reported) => choose(action, !current(action, reported));
const stepping = (action) => () => {
  delete chosen.pause; // the server pauses by itself
  send(action);
};
const buttons = {
  pause: () => toggle("pause", latest.frame?.paused),
  drive: () => toggle("drive", latest.frame?.driving),
  saliency: () => toggle("saliency", latest.frame?.saliency),
  "pause-training": () => toggle("pause_training", latest.training?.paused),
  step: stepping("step"),
  back: stepping("back"),
};
for (const id of ["restart", "undo", "keep", "discard"]) buttons[id] = () => send(id);
const SHORTCUTS = {
  p: "pause", " ": "pause", n: "step", ArrowRight: "step", b: "back", ArrowLeft: "back", r: "restart",
  j: "drive", s: "saliency", t: "pause-training", u: "undo", k: "keep", d: "discard",
};
const SPEED_KEYS = { "-": -1, "+": 1, "=": 1 };
const keyOf = ({ key }) => (key.length === 1 ? key.toLowerCase() : key);

for (const [id, press] of Object.entries(buttons)) {
  $(`#${id}`).onclick = (event) => {
    press();
    if (event.detail) event.currentTarget.blur(); // or the space bar would click it again
  };
}
for (const id of MENUS) $(`#${id}`).onchange = ({ target }) => choose(id, JSON.parse(target.value));
$("#picture").onload = ({ target }) => target.classList.toggle("blocky", target.naturalWidth <= 400);

// A focused menu or button keeps its own keys, except those that the game in hand uses.
function forTheGame(key, target) {
  const { frame } = latest;
  const position = positionOf(key);
  if (!frame || position === null || !current("drive", frame.driving)) return false;
  if (frame.player !== null && !frame.your_turn) return false;
  const used = frame.player === null && (frame.keys?.some((own) => own.includes(position)) ?? true);
  return used || typeof position === "number" || !target.matches("button, select");
}

addEventListener("keydown", (event) => {
  const key = keyOf(event);
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const native = key === " " ? "button, select" : key.startsWith("Arrow") && "select";
  if (forTheGame(key, event.target)) {
    if (!event.repeat) joystick.press(key, positionOf(key));
  } else if (Object.hasOwn(SPEED_KEYS, key) && !$("#speed").hidden) {
    if (!event.repeat) changeSpeed(SPEED_KEYS[key]);
  } else if (Object.hasOwn(SHORTCUTS, key) && !(native && event.target.matches(native))) {
    const id = SHORTCUTS[key];
    if (!$(`#${id}`).hidden && (!event.repeat || id === "step" || id === "back")) buttons[id]();
  } else {
    return;
  }
  event.preventDefault();
});
addEventListener("keyup", (event) => joystick.release(keyOf(event)));
addEventListener("blur", () => joystick.releaseAll());

function pointedAt({ target }) {
  const { key, index } = target.closest("[data-key], [data-index]")?.dataset ?? {};
  if (!latest.frame?.your_turn) return null;
  return key ?? (index === undefined ? null : Number(index));
}

// A finger that comes down may be starting to scroll, and then no click follows. So a move is a
// click, except where the game runs on and a button must be held.
let holding = false;
$("main").onpointerdown = (event) => {
  const position = pointedAt(event);
  const scrolls = event.pointerType !== "mouse" && !event.target.closest("#pad.held-down");
  holding = position !== null && !event.button && latest.frame.idle !== null && !scrolls;
  if (holding) joystick.press(event.pointerId, position);
};
for (const end of ["pointerup", "pointercancel"]) {
  addEventListener(end, ({ pointerId }) => joystick.release(pointerId));
}
$("main").onclick = (event) => {
  const position = pointedAt(event);
  if (position !== null && !(holding && event.detail)) joystick.tap(position);
};
$("#pad").oncontextmenu = (event) => event.preventDefault(); // a long press is a held button

addEventListener("resize", () => redraw());
matchMedia("(prefers-color-scheme: dark)").onchange = () => redraw();
document.onvisibilitychange = () => {
  send("visible", !document.hidden);
  redraw();
};
connect();

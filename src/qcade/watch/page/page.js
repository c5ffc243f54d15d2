// Draws what the server sends, and sends back the controls. Text only ever goes in as text.

import { drawLine, short } from "./charts.js";
import { actionFor, isJoystickKey, keyHint } from "./joystick.js";

const RETRY_MILLISECONDS = 1500;

const $ = (selector) => document.querySelector(selector);
const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 2 }).format;
const latest = {};
const heldKeys = new Set();
let socket = null;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

// Reuses the children, so that pictures do not flicker and a press outlives a frame.
function fill(parent, items, make, update) {
  while (parent.children.length > items.length) parent.lastChild.remove();
  while (parent.children.length < items.length) parent.append(make());
  items.forEach((item, index) => update(parent.children[index], item, index));
}

function say(selector, text) {
  $(selector).textContent = text || "";
  $(selector).hidden = !text;
}

function precise(value) {
  if (value === null) return "–";
  const size = Math.abs(value);
  return size >= 1e6 ? value.toExponential(2) : value.toFixed(size >= 1000 ? 1 : 3);
}

function drawScreen({ picture, text }) {
  $("#picture").hidden = !picture;
  $("#text").hidden = !text;
  if (picture) $("#picture").src = picture;
  if (!text) return;
  fill($("#text pre"), text, () => element("span", ""), (span, [words, colour, background]) => {
    span.textContent = words;
    span.style.color = colour ?? "";
    span.style.background = background ?? "";
  });
  const lines = $("#text pre").textContent.split("\n");
  const columns = Math.max(...lines.map((line) => line.length));
  const { clientWidth, clientHeight } = $("#screen");
  const fitting = Math.min((clientWidth - 32) / 0.62 / columns, (clientHeight - 32) / 1.25 / lines.length);
  $("#text pre").style.fontSize = `${Math.max(9, Math.min(28, fitting))}px`;
}

function drawBars({ q, actions, allowed, action, held, over, driving }) {
  // Actions differ by far less than they are worth, so the bars span their range and not zero.
  const open = q.filter((_, index) => allowed[index]);
  const [low, high] = [Math.min(...open), Math.max(...open)];
  const span = Math.max(high - low, 0.02 * Math.abs(high), 1e-9);
  const make = () =>
    element("div", "action", element("span", "name"), element("div", "bar"), element("span", "q"));
  fill($("#bars"), q, make, (row, value, index) => {
    const [name, bar, number] = row.children;
    name.replaceChildren(actions[index]);
    if (driving) name.append(" ", element("kbd", "", keyHint(actions[index], index)));
    bar.style.width = `${allowed[index] ? 100 - (92 * (high - value)) / span : 0}%`;
    number.textContent = precise(value);
    Object.assign(row.dataset, { index, q: value });
    row.classList.toggle("chosen", index === action && !over);
    row.classList.toggle("held", index === held && !over);
    row.classList.toggle("forbidden", !allowed[index]);
  });
  const choice = actions[action] + (q[action] < high ? ", at random" : "");
  say("#choice", !over && `${driving ? "the agent would choose" : "chooses"} ${choice}`);
}

function drawSight({ tiles, numbers }) {
  fill($("#tiles"), tiles, () => element("img", ""), (image, [name, source]) => {
    Object.assign(image, { src: source, alt: name, title: name });
  });
  const make = () => element("div", "", element("span", ""), element("span", ""));
  fill($("#numbers"), numbers, make, (row, [name, value]) => {
    row.firstChild.textContent = name;
    row.lastChild.textContent = Number.isInteger(value) ? value : precise(value);
  });
  const names = [...new Set(tiles.map(([name]) => name))];
  say("#seen", names.length > 1 && names.join(", "));
}

function badge({ controls, over, paused, driving, held, rendered }) {
  if (!controls) return "A training environment's observation";
  if (over) return "Episode over";
  if (paused) return "Paused";
  if (driving) return held === null ? "Your move" : "You are playing";
  return !rendered && "No screen: showing the observation";
}

const draw = {
  about({ env, run, algo }) {
    say("#env", env.replace(/^.*[\\/](?=[^\\/]*\.py:)/, "")); // a file without its folders
    say("#run", `${run} · ${algo}`);
    document.title = `${run} · qcade`;
  },

  notice({ notice }) {
    say("#notice", notice);
    $("#controls").disabled = true;
  },

  frame(frame) {
    const { scores, games, values, step, returns } = frame;
    drawScreen(frame);
    drawBars(frame);
    drawSight(frame);
    const first = Math.max(0, step - values.length + 1);
    const steps = values.map((_, index) => first + index);
    drawLine($("#values"), steps, values, [first, Math.max(steps.at(-1), 50)]);
    say("#value", precise(values.at(-1)));
    say("#score", grouped(scores.reduce((sum, score) => sum + score)));
    say("#breakdown", games.length > 1 && games.map((game, i) => `${game} ${grouped(scores[i])}`).join(" · "));
    say("#step-count", grouped(step));
    say("#episode", grouped(frame.episode));
    say("#last-score", returns.length ? grouped(returns.at(-1)) : "–");
    say("#status", `weights of step ${grouped(frame.weights_step)}`);
    say("#badge", badge(frame));
    say("#notice", frame.notice);
    say("#pause span", frame.paused ? "Play" : "Pause");
    say("#drive span", frame.driving ? "Hand back" : "Take over");
    $("#drive").ariaPressed = Boolean(frame.driving);
    $("#controls").disabled = !frame.controls;
    if (document.activeElement !== $("#speed")) $("#speed").value = frame.speed ?? 1;
  },

  training({ paused, stopped_by, step, steps, epsilon, seconds_left }) {
    const state = stopped_by ? `Stopped by ${stopped_by}` : paused ? "Paused" : "Training";
    const parts = [state, `step ${grouped(step)}${steps ? ` of ${grouped(steps)}` : ""}`];
    parts.push(`epsilon ${epsilon.toFixed(3)}`);
    if (seconds_left && state === "Training") {
      const long = seconds_left > 90;
      parts.push(`${grouped(Math.ceil(seconds_left / (long ? 60 : 1)))} ${long ? "min" : "s"} left`);
    }
    say("#training-status", parts.join(" · "));
    say("#pause-training span", paused ? "Resume training" : "Pause training");
    $("#pause-training").disabled = Boolean(stopped_by);
    $("#training").hidden = false;
    Object.assign($("progress"), { hidden: !steps, value: steps ? step / steps : 0 });
  },

  curves({ curves }) {
    const end = Math.max(1, ...curves.map(({ x }) => x.at(-1)));
    const make = () => element("figure", "card", element("h2", ""), element("canvas", ""));
    fill($("#curves"), curves, make, (figure, { title, x, y }) => {
      figure.firstChild.replaceChildren(title, element("small", "", short(y.at(-1))));
      drawLine(figure.lastChild, x, y, [0, end]);
    });
  },
};

function send(action, value) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify({ do: action, value }));
}

// A hidden tab lets go, so that nothing is played or drawn for nobody.
function connect() {
  if (socket || document.hidden) return;
  socket = new WebSocket(`ws://${location.host}/socket`);
  socket.onmessage = ({ data }) => {
    send("seen");
    const message = JSON.parse(data);
    latest[message.kind] = message;
    draw[message.kind](message);
  };
  socket.onclose = () => {
    socket = null;
    say("#status", latest.training?.stopped_by ? "The run has ended" : "Not connected");
    $("#controls").disabled = $("#pause-training").disabled = true;
    setTimeout(connect, RETRY_MILLISECONDS);
  };
}

function changeSpeed(by) {
  const menu = $("#speed");
  menu.selectedIndex = Math.max(0, Math.min(menu.length - 1, menu.selectedIndex + by));
  send("speed", Number(menu.value));
}

// Remembers the new value at once, so that a quick second press undoes the first.
function toggle(kind, field, action) {
  if (latest[kind]) send(action, (latest[kind][field] = !latest[kind][field]));
}

const buttons = {
  pause: () => toggle("frame", "paused", "pause"),
  step: () => send("step"),
  restart: () => send("restart"),
  drive: () => toggle("frame", "driving", "drive"),
  "pause-training": () => toggle("training", "paused", "pause_training"),
};
const shortcuts = {
  p: buttons.pause, " ": buttons.pause, n: buttons.step, ArrowRight: buttons.step,
  r: buttons.restart, j: buttons.drive, t: buttons["pause-training"],
  "-": () => changeSpeed(-1), "+": () => changeSpeed(1), "=": () => changeSpeed(1),
};
const keyOf = ({ key }) => (key.length === 1 ? key.toLowerCase() : key);
const sendJoystick = () => send("hold", actionFor(heldKeys, latest.frame.actions));

for (const [id, press] of Object.entries(buttons)) {
  $(`#${id}`).onclick = (event) => {
    press();
    if (event.detail) event.currentTarget.blur(); // or the space bar would click it again
  };
}
$("#speed").onchange = ({ target }) => {
  changeSpeed(0);
  target.blur();
};
$("#picture").onload = ({ target }) => target.classList.toggle("blocky", target.naturalWidth <= 400);
$("#bars").onpointerdown = ({ target }) => {
  const row = target.closest(".action");
  if (!row || !latest.frame.driving) return;
  send("hold", Number(row.dataset.index));
  for (const end of ["pointerup", "pointercancel"]) addEventListener(end, sendJoystick, { once: true });
};
addEventListener("keydown", (event) => {
  const key = keyOf(event);
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (latest.frame?.driving && isJoystickKey(key)) {
    heldKeys.add(key);
    if (!event.repeat) sendJoystick();
  } else if (Object.hasOwn(shortcuts, key) && !(key === " " && event.target.matches("button, select"))) {
    if (!event.repeat || shortcuts[key] === buttons.step) shortcuts[key]();
  } else {
    return;
  }
  event.preventDefault();
});
addEventListener("keyup", (event) => heldKeys.delete(keyOf(event)) && sendJoystick());
addEventListener("blur", () => {
  heldKeys.clear();
  send("hold", null);
});

function redraw() {
  for (const kind of ["curves", "frame"]) if (socket && latest[kind]) draw[kind](latest[kind]);
}
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
document.onvisibilitychange = () => (document.hidden ? socket?.close() : connect());
connect();

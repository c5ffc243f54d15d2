// Draws what the server sends. Text only ever goes in as text.

import { drawLine, short } from "./charts.js";
import { keyHint } from "./joystick.js";

const MOST_UNSCROLLED_BARS = 24;
const PLAYERS = ["first", "second"];
const MARKS = ["✕", "○"];

export const $ = (selector) => document.querySelector(selector);
const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 2 }).format;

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

function showImage(image, source) {
  if (image.getAttribute("src") !== source) image.src = source;
}

function precise(value) {
  if (value === null) return "–";
  const size = Math.abs(value);
  return size >= 1e6 ? value.toExponential(2) : value.toFixed(size >= 1000 ? 1 : 3);
}

function drawScreen({ picture, text }) {
  $("#picture").hidden = !picture;
  $("#text").hidden = !text;
  if (picture) showImage($("#picture"), picture);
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

function drawBoard({ board, q, allowed, action, over, your_turn }) {
  $("#board").hidden = !board;
  if (!board) return;
  const { cells, gravity, winning, heat } = board;
  const columns = cells[0].length;
  $("#board").style.setProperty("--columns", columns);
  const side = Math.min($("#board").clientWidth / columns, $("#board").clientHeight / cells.length, 130);
  $("#board").style.setProperty("--side", `${Math.floor(side)}px`);
  $("#board").classList.toggle("gravity", gravity);
  fill($("#board"), cells.flat(), () => element("button", "", element("span", "")), (cell, owner, index) => {
    const [row, column] = [Math.floor(index / columns), index % columns];
    const move = gravity ? column : index;
    const lands = !over && owner < 0 && !(gravity && cells[row + 1]?.[column] < 0);
    const mark = gravity ? "" : MARKS[owner];
    cell.firstChild.textContent = owner >= 0 ? mark : lands && q ? (q[move]?.toFixed(2) ?? "") : "";
    cell.className = PLAYERS[owner] ?? "empty";
    cell.classList.toggle("best", lands && move === action);
    cell.classList.toggle("winning", winning.some(([y, x]) => y === row && x === column));
    cell.style.setProperty("--heat", heat?.[row][column] ?? 0);
    cell.dataset.index = move;
    cell.ariaLabel = `row ${row + 1}, column ${column + 1}: ${cell.classList[0]}`;
    cell.ariaDisabled = !(your_turn && allowed[move]);
  });
}

// Arrows and fire buttons where the game has them, and a button for each other action.
function drawPad({ keys, actions, allowed, idle, board, player, your_turn }) {
  $("#pad").hidden = !keys || Boolean(board);
  if ($("#pad").hidden) return;
  const forTwo = player !== null;
  $("#pad").classList.toggle("held-down", idle !== null);
  const used = (key) => !forTwo && keys.some((own) => own.includes(key));
  $("#arrows").hidden = !["up", "down", "left", "right"].some(used);
  for (const button of document.querySelectorAll("#pad [data-key]")) {
    const { key } = button.dataset;
    button.hidden = !button.closest("#arrows") && !used(key);
    button.ariaDisabled = !(your_turn && keys.some((own, index) => own.includes(key) && allowed[index]));
  }
  const listed = actions.length > MOST_UNSCROLLED_BARS || forTwo ? (index) => allowed[index] : () => true;
  const others = [...actions.keys()].filter((i) => (forTwo || (!keys[i].length && i !== idle)) && listed(i));
  fill($("#others"), others, () => element("button", ""), (button, index) => {
    if (button.textContent !== actions[index]) button.textContent = actions[index];
    button.dataset.index = index;
    button.ariaDisabled = !(your_turn && allowed[index]);
  });
}

function drawBars({ q, visits, actions, allowed, action, held, over, keys, your_turn, player }) {
  // Actions differ by far less than they are worth, so the bars span their range and not zero.
  const open = q?.filter((value, index) => allowed[index] && value !== null) ?? [];
  const [low, high] = [Math.min(...open), Math.max(...open)];
  const span = Math.max(high - low, 0.02 * Math.abs(high), 1e-9);
  const share = (index) => {
    if (visits) return visits[index] / Math.max(1, ...visits);
    return allowed[index] && q && !(over && player !== null) ? 1 - (0.92 * (high - q[index])) / span : 0;
  };
  const all = player === null || actions.length <= MOST_UNSCROLLED_BARS;
  const listed = [...actions.keys()].filter((index) => all || allowed[index]);
  const make = () => element("div", "action", ...["name", "bar", "visits", "q"].map((name) => element("span", name)));
  fill($("#bars"), listed, make, (row, index) => {
    const [name, bar, count, number] = row.children;
    name.replaceChildren(actions[index]);
    const hint = keys && keyHint(keys[index], index);
    if (hint && hint !== actions[index]) name.append(" ", element("kbd", "", hint));
    bar.style.width = `${100 * share(index)}%`;
    count.textContent = visits ? `${grouped(visits[index])} visits` : "";
    number.textContent = q && (player === null || (allowed[index] && !over)) ? precise(q[index]) : "";
    Object.assign(row.dataset, { index, q: q?.[index] });
    row.classList.toggle("chosen", index === action && !over);
    row.classList.toggle("held", index === held && !over && player === null);
    row.classList.toggle("forbidden", !allowed[index]);
  });
  $("#bars").classList.toggle("long", listed.length > MOST_UNSCROLLED_BARS);
  const title = visits ? "Search: visits and values" : q ? "Q-values" : "Actions";
  say("#bars-title", player === null || over ? title : `${title} for the ${PLAYERS[player]} player`);
  const choice = actions[action] + (!visits && q?.[action] < high ? ", at random" : "");
  say("#choice", !over && action !== null && `${your_turn ? "the agent would choose" : "chooses"} ${choice}`);
}

function drawObservation({ tiles, numbers, heat, saliency, q, visits }) {
  fill($("#tiles"), tiles, () => element("img", ""), (image, [name, source]) => {
    showImage(Object.assign(image, { alt: name, title: name }), source);
  });
  const make = () => element("div", "", element("span", ""), element("span", ""));
  fill($("#numbers"), numbers, make, (row, [name, value], index) => {
    row.firstChild.textContent = name;
    row.lastChild.textContent = Number.isInteger(value) ? value : precise(value);
    row.style.setProperty("--heat", heat[index]);
  });
  const names = [...new Set(tiles.map(([name]) => name))];
  say("#observation-title", q && !visits ? "What the network sees" : "The observation");
  say("#seen", saliency ? "orange: what the choice depends on" : names.length > 1 && names.join(", "));
}

function result({ scores: [score], player, seat, kept }) {
  if (player === null) return Number.isInteger(kept) ? "Game over. Keep it?" : "Episode over";
  if (!score) return "A draw";
  const winner = score > 0 ? 0 : 1;
  if (Number.isInteger(seat)) return winner === seat ? "You won" : "The agent won";
  return `The ${PLAYERS[winner]} player won`;
}

function badge(frame) {
  const { controls, back, drawn, over, paused, driving, your_turn, waiting, hint, rendered } = frame;
  if (!controls) return "A training environment's observation";
  if (back) return `${back} ${back > 1 ? "steps" : "step"} back${drawn ? "" : ", played too fast to be drawn"}`;
  if (over) return result(frame);
  if (hint) return hint;
  if (paused) return "Paused";
  if (your_turn) return waiting ? "Your move" : "You are playing";
  if (driving) return "The agent is thinking";
  return !rendered && "No screen: showing the observation";
}

function drawControls({ controls, offers = [], paused, driving, saliency, earlier, can_undo }) {
  $("#controls").disabled = !controls;
  for (const control of $("#controls").children) control.hidden = !offers.includes(control.id);
  say("#pause span", paused ? "Play" : "Pause");
  say("#drive span", driving ? "Hand back" : "Take over");
  say("#restart span", offers.includes("seat") ? "New game" : "Restart");
  $("#drive").ariaPressed = Boolean(driving);
  $("#saliency").ariaPressed = Boolean(saliency);
  $("#back").ariaDisabled = !earlier;
  $("#undo").ariaDisabled = !can_undo;
}

function drawFrame(frame) {
  const { scores, games, values, step, player, returns = [], kept, weights_step } = frame;
  for (const part of [drawControls, drawPad, drawBars, drawObservation, drawScreen, drawBoard]) part(frame);
  const first = Math.max(0, step - values.length + 1);
  const steps = values.map((_, index) => first + index);
  $("#value-card").hidden = !values.length;
  say("#value-title", player === null ? "Value over time" : "The first player's value");
  say("#value", precise(values.at(-1) ?? null));
  drawLine($("#values"), steps, values, [first, Math.max(steps.at(-1), 50)]);
  const side = frame.seat === 1 ? -1 : 1; // scores are the first player's
  const each = games.length > 1 && games.map((game, i) => `${game} ${grouped(scores[i])}`).join(" · ");
  const pieces = frame.board ? ` You play ${(frame.board.gravity ? ["red", "yellow"] : MARKS)[frame.seat]}.` : "";
  const whose = Number.isInteger(frame.seat) ? `Scores are yours.${pieces}` : "Scores are the first player's.";
  say("#score", grouped(side * scores.reduce((sum, score) => sum + score) || 0));
  say("#breakdown", player === null ? each : whose);
  say("#step-count", grouped(step));
  say("#episode", grouped(frame.episode));
  say("#last-score", returns.length ? grouped(side * returns.at(-1) || 0) : "–");
  if (Number.isInteger(kept)) say("#status", `${kept} ${kept === 1 ? "game" : "games"} kept`);
  else say("#status", Number.isInteger(weights_step) && `weights of step ${grouped(weights_step)}`);
  say("#badge", badge(frame));
  say("#notice", frame.notice);
}

// Without a connection, nothing is said about the run that its command has not said itself.
function trainingState({ paused, stopped_by }, ended, connected) {
  if (stopped_by) return stopped_by === "signal" ? "Interrupted" : `Stopped by ${stopped_by}`;
  if (ended) return ended.failure ? "Failed" : "Interrupted";
  if (!connected) return "No longer connected. The last news";
  return paused ? "Paused" : "Training";
}

function drawTraining(training, ended, connected) {
  const { paused, stopped_by, folder, step, steps, epsilon, seconds_left } = training;
  const state = trainingState(training, ended, connected);
  const parts = [state, `step ${grouped(step)}${steps ? ` of ${grouped(steps)}` : ""}`];
  parts.push(`epsilon ${epsilon.toFixed(3)}`);
  if (seconds_left && state === "Training") {
    const long = seconds_left > 90;
    parts.push(`${grouped(Math.ceil(seconds_left / (long ? 60 : 1)))} ${long ? "min" : "s"} left`);
  }
  const running = state === "Training" || state === "Paused";
  if (!running) parts.push(stopped_by ? `saved in ${folder}` : `whatever it saved is in ${folder}`);
  say("#training-status", parts.join(" · "));
  say("#pause-training span", paused && running ? "Resume training" : "Pause training");
  $("#pause-training").disabled = !running;
  $("#training").hidden = false;
  Object.assign($("progress"), { hidden: !steps, value: steps ? step / steps : 0 });
}

function drawCurves({ curves }) {
  const end = Math.max(1, ...curves.map(({ x }) => x.at(-1)));
  const make = () => element("figure", "card", element("h2", ""), element("canvas", ""));
  fill($("#curves"), curves, make, (figure, { title, y }) => {
    figure.firstChild.replaceChildren(title, element("small", "", short(y.at(-1))));
  });
  // Only now, with every figure in place, do the canvases have their widths.
  curves.forEach(({ x, y }, index) => drawLine($("#curves").children[index].lastChild, x, y, [0, end]));
}

function drawEnding({ ended, training, frame, notice }) {
  const subject = training ? "The run" : "The command";
  say("#status", ended ? `${subject} has ${ended.failure ? "failed" : "ended"}` : "Not connected");
  say("#badge", null);
  say("#notice", ended?.failure ?? (notice && !frame && "The game was not shown before the end."));
  $("#controls").disabled = $("#pad").hidden = true;
}

// `latest` has the newest message of each kind, and `kinds` says which of them to draw.
export function draw(latest, kinds, connected) {
  const has = (kind) => kinds.includes(kind) && latest[kind];
  if (has("about")) {
    const { env, run, algo } = latest.about;
    say("#env", env.replace(/^.*[\\/](?=[^\\/]*\.py:)/, "")); // a file without its folders
    say("#run", `${run} · ${algo}`);
    say("#status", "Connected");
    document.title = `${run} · qcade`;
  }
  if (has("curves")) drawCurves(latest.curves);
  if (has("frame")) drawFrame(latest.frame);
  if (has("notice")) {
    say("#notice", latest.notice.notice);
    $("#controls").disabled = true;
  }
  if (latest.training) drawTraining(latest.training, latest.ended, connected);
  if (latest.ended || !connected) drawEnding(latest);
}

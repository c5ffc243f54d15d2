// Which keys make which action, going by the actions' names.

const KEYS = {
  ArrowUp: "up", ArrowDown: "down", ArrowLeft: "left", ArrowRight: "right",
  " ": "fire", x: "fire", z: "b",
};
const WORDS = { north: "up", south: "down", west: "left", east: "right", main: "up", a: "fire" };
const SYMBOLS = { up: "↑", down: "↓", left: "←", right: "→", fire: "space", b: "Z" };

// UPRIGHTFIRE, right+A and "left engine" all become lists of controls.
function controlsOf(name) {
  const lower = name.toLowerCase();
  const joined = /^(up|down|left|right|fire)+$/.test(lower);
  const words = lower.match(joined ? /up|down|left|right|fire/g : /[a-z]+/g) ?? [];
  const controls = words.map((word) => (Object.hasOwn(WORDS, word) ? WORDS[word] : word));
  return controls.filter((control) => Object.hasOwn(SYMBOLS, control));
}

// Pong's RIGHT moves the paddle up, so where a game has no up or down, those keys go sideways.
function controlFor(key, actions) {
  const vertical = actions.some((own) => own.includes("up") || own.includes("down"));
  return (!vertical && { up: "right", down: "left" }[KEYS[key]]) || KEYS[key];
}

export const isJoystickKey = (key) => Object.hasOwn(KEYS, key) || /^\d$/.test(key);

export function keyHint(name, index) {
  return controlsOf(name).map((control) => SYMBOLS[control]).join(" ") || (index < 10 ? `${index}` : "");
}

// A digit names an action. Otherwise it is the one that uses most of the held keys, and no others.
export function actionFor(keys, names) {
  const digit = [...keys].findLast((key) => /^\d$/.test(key) && Number(key) < names.length);
  if (digit) return Number(digit);
  const actions = names.map(controlsOf);
  const held = [...keys].map((key) => controlFor(key, actions));
  let best = null;
  actions.forEach((own, index) => {
    const fits = own.every((control) => held.includes(control));
    if (fits && own.length > (actions[best]?.length ?? 0)) best = index;
  });
  return best;
}

// The person's keys and buttons. The server knows which action they make in the game.

const KEYS = {
  ArrowUp: "up", ArrowDown: "down", ArrowLeft: "left", ArrowRight: "right",
  " ": "fire", x: "fire", z: "b",
};
const SYMBOLS = { up: "↑", down: "↓", left: "←", right: "→", fire: "space", b: "Z" };

export const keyHint = (keys, index) =>
  keys.map((key) => SYMBOLS[key]).join(" ") || (index < 10 ? `${index}` : "");

// A digit is an action's number. Any other position is the name of a key.
export function positionOf(key) {
  if (/^\d$/.test(key)) return Number(key);
  return Object.hasOwn(KEYS, key) ? KEYS[key] : null;
}

export class Joystick {
  #held = new Map(); // by the key or the finger that holds it, oldest first

  constructor(send) {
    this.send = send;
  }

  #combined() {
    const held = [...this.#held.values()];
    return typeof held.at(-1) === "number" ? held.at(-1) : held.filter((each) => typeof each === "string");
  }

  press(holder, position) {
    this.#held.delete(holder);
    this.#held.set(holder, position);
    this.send("hold", this.#combined());
  }

  release(holder) {
    if (this.#held.delete(holder)) this.send("release", this.#combined());
  }

  tap(position) {
    this.press("tap", position);
    this.release("tap");
  }

  releaseAll() {
    for (const holder of this.#held.keys()) this.release(holder);
  }
}

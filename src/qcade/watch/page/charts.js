// A line on a canvas, in the page's colours.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

export function short(value) {
  if (value === null) return "–";
  return value && Math.abs(value) < 1e-3 ? value.toExponential(1) : compact.format(value).replace("K", "k");
}

// Round numbers between low and high, about `count` of them.
function ticks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / gap);
  const length = Math.floor(high / gap) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * gap || 0);
}

export function drawLine(canvas, xs, ys, [first, last]) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const points = xs.map((x, index) => [x, ys[index]]).filter(([, y]) => y !== null);
  if (!points.length) return;
  const values = points.map(([, y]) => y);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const margin = Math.max((most - least) * 0.08, Math.abs(most) * 2e-3) || 1;
  const [low, high] = [least - margin, most + margin];
  const levels = ticks(low, high, 5);

  const style = getComputedStyle(canvas);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${style.fontFamily}`;
  const left = 7 + Math.max(32, ...levels.map((y) => pen.measureText(short(y)).width));
  const [right, bottom] = [width - 16, height - 18];
  const across = (x) => left + ((right - left) * (x - first)) / (last - first);
  const up = (y) => bottom - ((bottom - 5) * (y - low)) / (high - low);

  pen.textAlign = "right";
  for (const y of levels) {
    pen.fillStyle = style.getPropertyValue("--line");
    pen.fillRect(left, Math.round(up(y)), right - left, 1);
    pen.fillStyle = style.getPropertyValue("--muted");
    pen.fillText(short(y), left - 6, up(y) + 4);
  }
  pen.textAlign = "center";
  for (const x of ticks(first, last, 5)) pen.fillText(short(x), across(x), height - 2);

  pen.strokeStyle = pen.fillStyle = style.getPropertyValue("--fill");
  pen.lineWidth = 1.75;
  pen.lineJoin = "round";
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(across(x), up(y));
  pen.stroke();
  pen.beginPath();
  pen.arc(across(points.at(-1)[0]), up(points.at(-1)[1]), 3, 0, 2 * Math.PI);
  pen.fill();
}

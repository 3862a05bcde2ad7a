// Reward against cost: a dot for each rollout in a report, and for each run in a comparison or on a board.

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const draw = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Returns round ticks that span the values, and each value's place among them from 0 to 1.
function axisFor(values, mayBeLogarithmic) {
  const least = values.reduce((a, b) => Math.min(a, b));
  const most = values.reduce((a, b) => Math.max(a, b));
  if (mayBeLogarithmic && least > 0 && most / least > 30) {
    const [from, to] = [Math.floor(Math.log10(least)), Math.ceil(Math.log10(most))];
    const ticks = Array.from({ length: to - from + 1 }, (_, step) => 10 ** (from + step));
    return { ticks, place: (value) => (Math.log10(value) - from) / (to - from), logarithmic: true };
  }
  const start = mayBeLogarithmic ? 0 : least;
  const span = most - start || 1;
  const step = [1, 2, 5, 10].map((size) => size * 10 ** Math.floor(Math.log10(span / 6))).find((size) => span / size <= 6);
  const first = Math.floor(start / step);
  const ticks = Array.from({ length: Math.ceil((start + span) / step - 1e-9) - first + 1 }, (_, n) => (first + n) * step);
  return { ticks, place: (value) => (value - ticks[0]) / (ticks.at(-1) - ticks[0]) };
}

// Draws the axes at their size on the screen, so that a phone does not shrink the labels. Returns the two scales.
function drawAxes(host, costs, rewards, label, description) {
  const width = host.clientWidth;
  const [height, left, right, top, bottom] = [Math.min(380, Math.max(260, width * 0.55)), 44, 24, 16, 28];
  const [across, up] = [axisFor(costs, true), axisFor(rewards, false)];
  const x = (cost) => left + across.place(cost) * (width - left - right);
  const y = (reward) => top + (1 - up.place(reward)) * (height - top - bottom);
  const room = 8 * Math.max(...across.ticks.map((tick) => label(tick).length)) + 4;
  const labelled = across.ticks.filter((_, n) => n % Math.ceil((room * (across.ticks.length - 1)) / (width - left - right)) === 0);
  host.replaceChildren(draw(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${description}. The table has the same figures.` },
    up.ticks.map((level) => [
      draw("line", { x1: left, x2: width - right, y1: y(level), y2: y(level) }),
      draw("text", { x: left - 10, y: y(level) + 4, "text-anchor": "end" }, level.toFixed(2)),
    ]),
    labelled.map((tick) => draw("text", { x: x(tick), y: height - 6, "text-anchor": "middle" }, label(tick))),
  ));
  return { x, y, svg: host.firstChild, logarithmic: across.logarithmic };
}

// Tries a name on each side of its dot, then further off, until it is inside the chart and clear of the others.
function placeName(text, x, y, taken) {
  const frame = text.ownerSVGElement.getBoundingClientRect();
  const clear = (box) => taken.every((other) => box.right < other.left || box.left > other.right || box.bottom < other.top + 2 || box.top > other.bottom - 2);
  for (const down of [-7, 17, -21, 31, -35, 45, -7]) {
    for (const [side, anchor] of [[8, "start"], [-8, "end"]]) {
      fill(text, { x: x + side, y: y + down, "text-anchor": anchor }, []);
      const box = text.getBoundingClientRect();
      if (box.left >= frame.left + 36 && box.right <= frame.right && box.top >= frame.top && clear(box)) return taken.push(box);
    }
  }
}

function drawFrontier(host, runs) {
  const dollars = (cost) => `$${COMPACT.format(cost)}`;
  const ends = runs.flatMap((run) => [run.low ?? run.reward, run.high ?? run.reward]);
  const { x, y, svg } = drawAxes(host, runs.map((run) => run.cost), ends, dollars, "Mean reward against the model's cost");
  const best = runs.filter((run) => run.best).sort((a, b) => a.cost - b.cost);
  svg.append(draw("polyline", { class: "frontier", points: best.map((run) => `${x(run.cost)},${y(run.reward)}`).join(" ") }));
  const marks = runs.map((run) => svg.appendChild(draw(
    "a",
    { href: run.report ?? false, class: run.best ? "run best" : "run" },
    run.low !== null && draw("line", { x1: x(run.cost), x2: x(run.cost), y1: y(run.low), y2: y(run.high) }),
    draw("circle", { cx: x(run.cost), cy: y(run.reward), r: 5.5 }, draw("title", {}, `${run.name}: ${run.reward.toFixed(3)} at ${dollars(run.cost)}`)),
    draw("text", {}, run.name.length > 28 ? `${run.name.slice(0, 13)}…${run.name.slice(-14)}` : run.name),
  )));
  const taken = marks.map((mark) => mark.querySelector("circle").getBoundingClientRect());
  marks.forEach((mark, n) => placeName(mark.lastChild, x(runs[n].cost), y(runs[n].reward), taken));
}

for (const data of document.querySelectorAll("script.frontier")) {
  const redraw = () => drawFrontier(data.previousElementSibling, JSON.parse(data.textContent));
  addEventListener("resize", redraw);
  redraw();
}

// Balancing rounds and checkpoints on the time axis, the imbalance that each round found, and the heaviest chares.

import { LEFT, Plot, theme } from "viewer/canvas.js";
import { byId, element, fill, showTip } from "viewer/dom.js";
import { clock, count, duration, percent, value, whole } from "viewer/format.js";

const CROWDED = 11; // pixels; marks that are closer share a marker
const [TOP, HEIGHT] = [7, 44];

const times = (ratio) => `${ratio.toFixed(2)}×`;
const isRound = ({ kind, facts }) =>
  kind === "balance" &&
  ["round", "before", "after", "moves", "seconds", "moves_so_far", "seconds_so_far"].every((key) =>
    Number.isFinite(facts[key]),
  );
const weight = (mark) => (isRound(mark) ? Math.sign(mark.facts.moves) + 1 - 1 / mark.facts.before : 2);

/** The marks on show, in groups of one kind. The groups are of whole stretches of time, so they stay put. */
function groups(store, plot, pixels) {
  const step = 2 ** Math.ceil(Math.log2(((plot.to - plot.from) * pixels) / plot.width));
  const shown = store.marks.filter((mark) => mark.ms >= plot.from && mark.ms <= plot.to);
  return [...Map.groupBy(shown, (mark) => `${Math.floor(mark.ms / step)} ${mark.kind}`).values()].map((marks) => {
    const chief = marks.reduce((best, mark) => (weight(mark) > weight(best) ? mark : best));
    return { marks, chief, x: plot.x(chief.ms) };
  });
}

function explain(pointer, { marks, chief }) {
  const { facts, kind, ms, pe } = chief;
  if (!isRound(chief)) {
    const shown = (key, fact) => {
      if (typeof fact === "number") return key === "seconds" ? duration(fact) : value(fact);
      return typeof fact === "string" ? fact : JSON.stringify(fact);
    };
    const lines = Object.entries(facts).map(([key, fact]) => [
      null,
      key === "seconds" ? "took" : key,
      shown(key, fact),
    ]);
    if (marks.length > 1) lines.push([null, "others near it", whole(marks.length - 1)]);
    return showTip(pointer, `${kind}, on PE ${pe} at ${clock(ms, 1)}`, lines);
  }
  const lines = [
    [theme.warn, "busiest PE before", `${times(facts.before)} the mean`],
    [theme.good, "after, predicted", times(facts.after)],
    [null, "moved", `${whole(facts.moves)} of ${count(Number(facts.chares), "chare")}`],
  ];
  if (facts.moves) lines.push([null, "the job paused for", duration(facts.seconds)]);
  if (facts.heaviest) lines.push([null, "heaviest", `${facts.heaviest.name}, ${duration(facts.heaviest.seconds)}`]);
  const rounds = marks.filter(isRound);
  const [first, last] = [rounds[0].facts, rounds.at(-1).facts];
  if (rounds.length > 1) {
    const moves = count(last.moves_so_far - first.moves_so_far + first.moves, "move");
    const cost = duration(Math.max(last.seconds_so_far - first.seconds_so_far, 0) + first.seconds);
    lines.push([null, `rounds ${whole(first.round)} to ${whole(last.round)}`, `${moves}, ${cost}`]);
  }
  showTip(pointer, `Round ${whole(facts.round)} of ${facts.strategy}, at ${clock(ms, 1)}`, lines);
}

function hover(plot, pointer, shown, reach) {
  const place = plot.locate(pointer);
  const distance = (group) => Math.abs(group.x - place.x);
  const [nearest] = place
    ? shown.filter((group) => distance(group) <= reach).sort((a, b) => distance(a) - distance(b))
    : [];
  if (nearest) explain(pointer, nearest);
}

/** Above the chart: a triangle for a round that moved chares, a tick for one that did not, a diamond for the rest. */
export function drawMarkers(plot, store, pointer, top, height) {
  const shown = groups(store, plot, CROWDED);
  for (const { chief, x } of shown) {
    const round = isRound(chief);
    plot.pen.fillStyle = round ? theme.text : theme.accent;
    if (!round) plot.pen.fill(new Path2D(`M${x + 0.5} ${top - 12}l5 5.5l-5 5.5l-5 -5.5z`));
    else if (chief.facts.moves) plot.pen.fill(new Path2D(`M${x - 4} ${top - 8}h9l-4.5 7z`));
    else plot.box(x, top - 5, 1, 4, theme.overhead);
    // Lines are for the few marks that matter, or they would hide the chart.
    const matters = round ? chief.facts.after < 0.85 * chief.facts.before : true;
    if (matters && (shown.length < 100 || chief.ms === Math.round(1000 * store.summary.balancing?.best?.at)))
      plot.box(x, top, 1, height, `${theme.text}66`);
  }
  if (plot.locate(pointer)?.y < top + 10) hover(plot, pointer, shown, CROWDED);
}

/** Each round is a stroke from the imbalance that it found down to what it left. */
export function drawRounds(store, view, pointer, cursor) {
  byId("rounds").hidden = !store.summary.balancing;
  if (byId("rounds").hidden) return;
  const plot = new Plot(byId("rounds"), TOP + HEIGHT + 14, view);
  const shown = groups(store, plot, 4).filter((group) => isRound(group.chief));
  const most = Math.ceil(10 * Math.max(1.2, ...shown.map(({ chief }) => chief.facts.before))) / 10;
  const y = (ratio) => TOP + (HEIGHT * (most - Math.min(ratio, most))) / (most - 1);
  for (const ratio of [1, most]) {
    plot.box(LEFT, y(ratio), plot.width, 1, theme.line);
    plot.label(`${ratio.toFixed(1)}×`, y(ratio));
  }
  plot.label("imbalance", TOP + HEIGHT / 2);
  const dot = (x, ratio, radius, colour) => {
    plot.pen.fillStyle = colour;
    plot.pen.beginPath();
    plot.pen.arc(x, y(ratio), radius, 0, 2 * Math.PI);
    plot.pen.fill();
  };
  for (const { chief, x } of shown) {
    const { before, after, moves } = chief.facts;
    if (moves) {
      plot.box(x - 0.75, y(before), 1.5, y(after) - y(before), `${theme.warn}88`);
      dot(x, after, 2.5, theme.good);
    }
    dot(x, before, moves ? 2.5 : 1.5, moves ? theme.warn : theme.overhead);
  }
  const best = store.summary.balancing.best;
  const noted = best?.after <= 0.9 * best?.before && shown.find(({ chief }) => chief.facts.round === best.round);
  if (noted) {
    const text = `${times(best.before)} → ${times(best.after)}: ${count(best.moves, "move")} in ${duration(best.seconds)}`;
    const left = noted.x - LEFT > plot.pen.measureText(text).width + 16;
    plot.text(
      text,
      noted.x + (left ? -9 : 9),
      Math.min(y(best.before) + 8, TOP + HEIGHT / 2),
      left ? "right" : "left",
      theme.text,
    );
  }
  plot.cursor(cursor, TOP, HEIGHT);
  hover(plot, pointer, shown, 20);
}

export function showBalance({ balancing, checkpoints, chares, chares_seconds: seconds }) {
  const cell = (text, className = "") => element("td", className, text);
  byId("chares-card").hidden = !chares.length;
  fill(byId("chares-note"), `over the last ${duration(seconds >= 1 ? Math.round(seconds) : seconds)}`);
  const chareRow = ({ name, pe, share }) => {
    const bar = element("div");
    bar.style.width = percent(share / chares[0].share, 1);
    const first = Object.assign(cell(name, "name"), { title: name });
    return element("tr", "", first, cell(`${pe}`), cell(percent(share, 1)), element("td", "meter", bar));
  };
  fill(byId("chares").tBodies[0], ...chares.slice(0, 6).map(chareRow));

  const notes = [];
  if (balancing) {
    const { strategy, rounds, moves, seconds: cost } = balancing;
    notes.push(`▼ ${count(rounds, "round")} of ${strategy} made ${count(moves, "move")} in ${duration(cost)}`);
  }
  if (checkpoints.length) notes.push(`◆ The last checkpoint took ${duration(checkpoints.at(-1).seconds)}`);
  fill(byId("events"), notes.join("   "));
}

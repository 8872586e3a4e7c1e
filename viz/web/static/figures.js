// The small charts: traffic, the program's counters, and the histogram of PEs.

import { heat, LEFT, Plot, theme } from "viewer/canvas.js";
import { byId, element, fill, showTip } from "viewer/dom.js";
import { amount, count, percent, pesLabel, size, value, whole } from "viewer/format.js";
import { Grid } from "viewer/store.js";
import { columnTitle } from "viewer/timeline.js";

const MOST_COUNTERS = 16;

const tint = (strength) => `color-mix(in srgb, ${theme.accent} ${percent(strength)}, ${theme.idle})`;

export function drawTraffic(store, measure, pointer) {
  const { traffic, pes } = store.summary;
  const matrix = traffic[measure];
  const side = matrix.length;
  const room = Math.min(byId("traffic").clientWidth, 420) - LEFT;
  const [wide, high] = [room / side, side <= 8 ? 26 : room / side];
  const [top, gap] = [18, side <= 16 ? 2 : 0];
  const plot = new Plot(byId("traffic"), top + high * side + (side <= 8 ? 0 : 18));
  const most = Math.max(...matrix.flat(), 1);
  const shown = measure === "bytes" ? size : amount;
  const every = 2 ** Math.max(Math.ceil(Math.log2(side / 4)), 0);
  matrix.forEach((cells, source) => {
    const pe = source * traffic.pes_per_row;
    if (side <= 8 || source % every === 0) {
      plot.label(`from ${pe}`, top + (source + 0.5) * high);
      plot.text(`to ${pe}`, LEFT + (source + (side <= 8 ? 0.5 : 0)) * wide, 7, side <= 8 ? "center" : "left");
    }
    cells.forEach((cell, target) => {
      const level = cell && 0.12 + 0.88 * Math.sqrt(cell / most); // so that a little traffic still shows beside a lot
      const [x, y] = [Math.round(LEFT + target * wide), Math.round(top + source * high)];
      plot.box(x, y, Math.ceil(wide) - gap, Math.ceil(high) - gap, side <= 8 ? tint(0.45 * level) : heat(level));
      if (side <= 8 && wide > 44 && cell)
        plot.text(shown(cell), x + wide / 2 - 1, y + high / 2 - 1, "center", theme.text);
    });
  });
  const grouped = traffic.pes_per_row > 1 ? `${traffic.pes_per_row} PEs to a row; ` : "";
  if (side > 8) plot.text(`${grouped}at most ${shown(most)} in a cell`, LEFT, plot.height - 6, "left");
  const place = plot.locate(pointer);
  const [source, target] = place ? [Math.floor((place.y - top) / high), Math.floor((place.x - LEFT) / wide)] : [];
  if (matrix[source]?.[target] === undefined) return;
  const [from, to] = [source, target].map((row) => pesLabel(row, traffic.pes_per_row, pes));
  const lines = [
    [null, "messages", whole(traffic.messages[source][target])],
    [null, "bytes", size(traffic.bytes[source][target])],
  ];
  showTip(pointer, `${from} to ${to}`, lines);
}

export function drawHistogram(store, pointer) {
  const { histogram } = store.summary.filters;
  if (byId("across-card").hidden) return;
  const plot = new Plot(byId("histogram"), 128);
  const most = Math.max(...histogram);
  const wide = plot.width / histogram.length;
  histogram.forEach((pes, bucket) => {
    const high = pes && Math.max((100 * pes) / most, 2);
    plot.box(LEFT + bucket * wide, 106 - high, wide - 2, high, theme.accent);
  });
  plot.box(LEFT, 106, plot.width, 1, theme.line);
  plot.label(count(most, "PE"), 8);
  plot.text("0%", LEFT, 117, "left");
  plot.text("50% busy", LEFT + plot.width / 2, 117, "center");
  plot.text("100%", plot.right, 117);
  const place = plot.locate(pointer);
  const bucket = place && Math.min(Math.floor((place.x - LEFT) / wide), histogram.length - 1);
  if (place)
    showTip(pointer, `${percent(bucket / 20)} to ${percent((bucket + 1) / 20)} busy`, [
      [null, "PEs", whole(histogram[bucket])],
    ]);
}

export function drawCounters(store, view, pointer, cursor) {
  const counters = Object.entries(store.summary.counters).slice(0, MOST_COUNTERS);
  const parent = byId("counters");
  byId("counters-card").hidden = !counters.length;
  while (parent.children.length < counters.length)
    parent.append(element("div", "", element("p"), element("canvas", "timed")));
  counters.forEach(([name, last], number) => {
    const [title, canvas] = parent.children[number].children;
    fill(title, element("span", "name", name), element("b", "", value(last)));
    drawCounter(new Plot(canvas, 112, view), store, store.names.indexOf(name), pointer, cursor);
  });
}

/** For each column that has values: the column, their mean, the least and the greatest. */
function counterPoints(store, name, grid) {
  const columns = new Map();
  for (const { counters, scale, start } of store.within({ from: grid.from, to: grid.begin(grid.columns) })) {
    for (let at = 0; at < counters.length; at += 5) {
      const column =
        counters[at] === name && counters[at + 2] !== null
          ? grid.columnAt(Math.max(counters[at + 1] * scale, start))
          : null;
      if (column === null) continue;
      const [sum, samples, least, greatest] = columns.get(column) ?? [0, 0, Infinity, -Infinity];
      columns.set(column, [
        sum + counters[at + 2],
        samples + 1,
        Math.min(least, counters[at + 3]),
        Math.max(greatest, counters[at + 4]),
      ]);
    }
  }
  return [...columns]
    .map(([column, [sum, samples, ...ends]]) => [column, sum / samples, ...ends])
    .sort((a, b) => a[0] - b[0]);
}

function drawCounter(plot, store, name, pointer, cursor) {
  const grid = new Grid(plot, store.end, 1, 2);
  const points = counterPoints(store, name, grid);
  for (const y of [10, 88]) plot.box(LEFT, y, plot.width, 1, theme.line);
  plot.timeAxis(88);
  if (!points.length) return;
  const [low, high] = [Math.min(...points.map((point) => point[2])), Math.max(...points.map((point) => point[3]))];
  const scale = low > 0 && high / low > 100 ? Math.log : Number;
  const x = ([column]) => plot.x(grid.begin(column) + grid.step / 2);
  const y = (number) => 88 - 78 * (high > low ? (scale(number) - scale(low)) / (scale(high) - scale(low)) : 0.5);
  // A value holds until the next one: a slope across a gap would show values that the program never had.
  const corners = (field) =>
    points.flatMap((point, at) => {
      const held = at && x(point) - x(points[at - 1]) > 12 ? [`${x(point)} ${y(points[at - 1][field])}`] : [];
      return [...held, `${x(point)} ${y(point[field])}`];
    });
  plot.pen.fillStyle = `${theme.accent}30`;
  plot.pen.fill(new Path2D(`M${[...corners(2), ...corners(3).reverse()].join("L")}`));
  Object.assign(plot.pen, { strokeStyle: theme.accent, lineWidth: 1.5, lineJoin: "round" });
  plot.pen.stroke(new Path2D(`M${corners(1).join("L")}`));
  if (points.length < 40) for (const point of points) plot.box(x(point) - 2, y(point[1]) - 2, 4, 4, theme.accent);
  for (const number of new Set([low, high])) plot.label(value(number), y(number));
  if (scale === Math.log) plot.label("log scale", 49);
  plot.cursor(cursor, 10, 78);
  const place = plot.locate(pointer);
  if (!place) return;
  const [column, ...figures] = points.reduce((best, point) =>
    Math.abs(x(point) - place.x) < Math.abs(x(best) - place.x) ? point : best,
  );
  showTip(
    pointer,
    columnTitle(grid, column),
    ["mean", "least", "greatest"].map((label, at) => [null, label, value(figures[at])]),
  );
}

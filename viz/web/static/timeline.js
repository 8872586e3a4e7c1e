// The stacked chart of all PEs, the phases under it, and the overview of the whole run.

import { drawMarkers } from "viewer/balance.js";
import { LEFT, Plot, theme } from "viewer/canvas.js";
import { byId, element, fill, showTip, swatch } from "viewer/dom.js";
import { clock, duration, percent } from "viewer/format.js";
import { Grid } from "viewer/store.js";

const [TOP, HEIGHT, AXIS] = [14, 220, 26];
const PIXELS = 1.5; // the narrowest column
const [PHASE_HEIGHT, MOST_PHASES] = [18, 8];

export const columnTitle = (grid, column) =>
  `${clock(grid.begin(column), grid.step)}, for ${duration(grid.step / 1000)}`;

/** The tooltip's lines for one column of a map from name to shares. */
export function shareLines(store, series, column) {
  const present = [...series].filter(([, shares]) => shares[column] > 0).sort(([, a], [, b]) => b[column] - a[column]);
  return present
    .slice(0, 12)
    .map(([name, shares]) => [store.colour(name), store.names[name], percent(shares[column], 1)]);
}

export function drawChart(store, view, pointer, cursor) {
  const plot = new Plot(byId("chart"), TOP + HEIGHT + AXIS, view);
  const grid = new Grid(plot, store.end, 1, PIXELS);
  const [series] = store.shares("profile", grid);
  plot.stack(grid, store.layers(series), TOP, HEIGHT);
  for (const share of [0, 0.25, 0.5, 0.75, 1]) {
    plot.box(LEFT, TOP + HEIGHT * (1 - share), plot.width, 1, `${theme.muted}30`);
    plot.label(percent(share), TOP + HEIGHT * (1 - share));
  }
  plot.timeAxis(TOP + HEIGHT);
  plot.cursor(cursor, TOP, HEIGHT);
  drawLegend(store, series, grid);

  const coarsest = store.coarsest(view);
  const coarse = coarsest > grid.step ? `; partly coarse, kept in bins of ${duration(coarsest / 1000)}` : "";
  fill(byId("resolution"), `${duration(grid.step / 1000)} bins${coarse}`);

  const place = plot.locate(pointer);
  const column = place && grid.columnAt(place.ms);
  if (column !== null) showTip(pointer, columnTitle(grid, column), shareLines(store, series, column));
  drawMarkers(plot, store, pointer, TOP, HEIGHT);
}

function drawLegend(store, series, grid) {
  const means = [...series].map(([name, shares]) => [
    name,
    shares.reduce((sum, share) => sum + share, 0) / grid.columns,
  ]);
  const entry = ([name, mean]) =>
    element(
      "span",
      "",
      swatch(store.colour(name)),
      element("span", "name", store.names[name]),
      element("span", "muted", mean < 0.005 ? "<1%" : percent(mean)),
    );
  fill(
    byId("legend"),
    ...means
      .sort((a, b) => b[1] - a[1])
      .slice(0, 10)
      .map(entry),
  );
}

export function drawPhases(store, view, pointer, cursor) {
  const names = [...store.phaseNames].slice(0, MOST_PHASES);
  byId("phases").hidden = !names.length;
  if (!names.length) return;
  const plot = new Plot(byId("phases"), PHASE_HEIGHT * names.length + 8, view);
  const grid = new Grid(plot, store.end, 1, PIXELS);
  const [series] = store.shares("phases", grid);
  names.forEach((name, lane) => {
    const top = PHASE_HEIGHT * lane;
    plot.label(store.names[name], top + 6);
    plot.box(LEFT, top + 6, plot.x(store.end) - LEFT, 1, theme.line);
    // Full height for one PE inside, since a phase often belongs to the main chare alone.
    const anyone = series.get(name)?.map((share) => share * store.job.pes);
    if (anyone) plot.stack(grid, [[theme.overhead, anyone]], top + 1, 11);
  });
  plot.cursor(cursor, 0, plot.height);
  const place = plot.locate(pointer);
  const column = place && grid.columnAt(place.ms);
  if (column === null) return;
  const inside = (name) => [null, `in ${store.names[name]}`, `${percent(series.get(name)?.[column] ?? 0, 1)} of PEs`];
  showTip(pointer, columnTitle(grid, column), names.map(inside));
}

/** The whole run is the most to add up and changes least, so its layers are kept for a while. */
let kept = null;

export function drawOverview(store, view) {
  const plot = new Plot(byId("overview"), 30, { from: 0, to: Math.max(store.end, 1) });
  if (kept?.store !== store || kept.width !== plot.width || store.end - kept.grid.end > store.end / plot.width) {
    const grid = new Grid(plot, store.end, 1, PIXELS);
    kept = { store, grid, width: plot.width, series: store.shares("profile", grid)[0] };
  }
  plot.stack(kept.grid, store.layers(kept.series), 2, 26);
  plot.label("whole run", 15);
  const left = Math.min(plot.x(view.from), plot.right - 4);
  const right = Math.max(plot.x(view.to), left + 4);
  plot.box(LEFT, 0, left - LEFT, 30, `${theme.card}a0`);
  plot.box(right, 0, plot.right - right, 30, `${theme.card}a0`);
  plot.pen.strokeStyle = theme.text;
  plot.pen.roundRect(left + 0.5, 0.5, right - left - 1, 29, 3);
  plot.pen.stroke();
}

// The run as this page has it: frames of sparse rows, which add up in any order and at any scale.

import { roundStep, theme } from "viewer/canvas.js";

export const [IDLE, OVERHEAD, UNKNOWN, OTHER] = [0, 1, 2, 3];

/** Columns of equal, round width that cover a plot. They stay put as the view moves, so nothing shimmers. */
export class Grid {
  constructor(plot, end, finest, pixels) {
    this.step = roundStep(Math.max(finest, ((plot.to - plot.from) * pixels) / plot.width));
    this.from = Math.floor(plot.from / this.step) * this.step;
    this.end = end;
    this.columns = Math.max(Math.ceil((Math.min(plot.to, end) - this.from) / this.step), 0);
  }

  begin(column) {
    return Math.min(this.from + column * this.step, this.end);
  }

  columnAt(ms) {
    const column = Math.floor((ms - this.from) / this.step);
    return column >= 0 && column < this.columns && ms < this.end ? column : null;
  }
}

export class Store {
  job = null;
  summary = null;
  names = [];
  colours = {};
  running = [];
  frames = [];
  marks = [];
  outliers = new Map();
  phaseNames = new Set();
  end = 0;
  cells = 0;

  take({ frames, ...rest }) {
    Object.assign(this, rest);
    for (const frame of frames) {
      for (const table of ["profile", "rows", "phases"]) frame[table] = Float64Array.from(frame[table] ?? []);
      frame.counters ??= [];
      this.frames.push(frame);
      this.end = Math.max(this.end, frame.end);
      this.cells += 200 + frame.profile.length + frame.rows.length + frame.phases.length + frame.counters.length;
      this.marks.push(...(frame.marks ?? []));
      this.cells += 100 * (frame.marks?.length ?? 0);
      for (const [second, ranked] of Object.entries(frame.outliers ?? {}))
        if (ranked?.length) this.outliers.set(Number(second), ranked);
      for (let at = 0; at < frame.phases.length; at += 4) this.phaseNames.add(frame.phases[at]);
    }
  }

  colour(name) {
    return [theme.idle, theme.overhead, theme.unknown][name] ?? this.colours[name] ?? theme.muted;
  }

  colourOf(text) {
    return this.colour(this.names.indexOf(text));
  }

  within({ from, to }) {
    return this.frames.filter((frame) => frame.end > from && frame.start < to);
  }

  /** The widest slot, in milliseconds, among the merged profile's frames in a range. */
  coarsest(range) {
    return this.within(range).reduce((scale, frame) => Math.max(scale, frame.scale), 1);
  }

  /** By row and name, the share of the row's PEs' time in each column. Only "rows" has more than one row. */
  shares(table, grid) {
    const byRow = table === "rows";
    const stride = table === "profile" ? 3 : 4;
    const [slotAt, slotMs] = byRow ? [2, this.job.rowSlot] : [1, 1];
    const rows = Array.from({ length: byRow ? this.job.rows : 1 }, () => new Map());
    for (const frame of this.within({ from: grid.from, to: grid.begin(grid.columns) })) {
      const cells = frame[table];
      const width = slotMs * frame.scale;
      for (let at = 0; at < cells.length; at += stride) {
        const begin = (Math.max(cells[at + slotAt] * width, frame.start) - grid.from) / grid.step;
        const end = (Math.min((cells[at + slotAt] + 1) * width, frame.end) - grid.from) / grid.step;
        if (end <= 0 || begin >= grid.columns) continue;
        const row = rows[byRow ? cells[at + 1] : 0];
        if (!row.has(cells[at])) row.set(cells[at], new Float64Array(grid.columns));
        const series = row.get(cells[at]);
        const rate = cells[at + slotAt + 1] / (end - begin);
        for (let column = Math.max(Math.floor(begin), 0); column < Math.min(end, grid.columns); column++) {
          series[column] += rate * (Math.min(end, column + 1) - Math.max(begin, column));
        }
      }
    }
    rows.forEach((row, number) => {
      const pes = byRow ? Math.min(this.job.pesPerRow, this.job.pes - number * this.job.pesPerRow) : this.job.pes;
      for (const series of row.values()) {
        for (let column = 0; column < grid.columns; column++)
          series[column] /= 1000 * pes * (grid.begin(column + 1) - grid.begin(column));
      }
    });
    return rows;
  }

  /** Methods in a fixed order from the bottom up, then overhead, unknown and idle. */
  layers(series) {
    const rank = (name) => [1e9, 1e8, 2e8][name] ?? name;
    return [...series].sort(([a], [b]) => rank(a) - rank(b)).map(([name, shares]) => [this.colour(name), shares]);
  }
}

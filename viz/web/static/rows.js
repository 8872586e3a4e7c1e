// PEs against time: a lane of methods for each of a few, a heat map for many.

import { heat, heatChannels, LEFT, Plot, theme } from "viewer/canvas.js";
import { byId, showTip } from "viewer/dom.js";
import { clock, percent, pesLabel } from "viewer/format.js";
import { Grid, OTHER } from "viewer/store.js";
import { columnTitle, shareLines } from "viewer/timeline.js";

const MOST_LANES = 16;
const [STRIP, KEY] = [20, 22];

export function drawRows(store, view, pointer, cursor) {
  const { rows, pes, pesPerRow, rowSlot } = store.job;
  const lanes = rows <= MOST_LANES;
  const pitch = lanes ? Math.min(Math.max(Math.floor(200 / rows), 18), 40) : Math.min(Math.floor(256 / rows), 12);
  const height = pitch * rows;
  const strips = pesPerRow > 1 ? 2 * STRIP + 6 : 0;
  const plot = new Plot(byId("rows"), lanes ? height : height + strips + KEY, view);
  const grid = new Grid(plot, store.end, rowSlot, lanes ? 1.5 : 3);
  const shares = store.shares("rows", grid);
  if (lanes) {
    shares.forEach((series, row) => {
      plot.stack(grid, store.layers(series), row * pitch, pitch - 4);
      plot.label(`PE ${row}`, (row + 0.5) * pitch - 2);
    });
  } else {
    drawHeat(plot, grid, shares, height);
    const every = 2 ** Math.ceil(Math.log2(28 / pitch));
    for (let row = 0; row < rows; row += every) plot.label(`PE ${row * pesPerRow}`, Math.max((row + 0.5) * pitch, 6));
    drawKey(plot, height + strips + 14, pesPerRow);
  }
  if (strips) drawOutliers(plot, store, height + 6);
  plot.cursor(cursor, 0, height + strips);

  const place = plot.locate(pointer);
  const column = place && grid.columnAt(place.ms);
  if (column === null) return;
  const row = Math.floor(place.y / pitch);
  const second = Math.floor(place.ms / 1000);
  if (shares[row]) {
    showTip(
      pointer,
      `${pesLabel(row, pesPerRow, pes)}, ${columnTitle(grid, column)}`,
      shareLines(store, shares[row], column),
    );
  } else if (strips && store.outliers.has(second)) {
    const lines = store.outliers.get(second).map(([busy, pe]) => [heat(busy), `PE ${pe}`, percent(busy, 1)]);
    showTip(pointer, `The most and least busy from ${clock(1000 * second, 1000)}`, lines.reverse());
  }
}

function drawHeat(plot, grid, shares, height) {
  if (!grid.columns) return;
  const image = new ImageData(grid.columns, shares.length);
  shares.forEach((series, row) => {
    const [busy, known] = [new Float64Array(grid.columns), new Float64Array(grid.columns)];
    for (const [name, values] of series) {
      for (let column = 0; column < grid.columns; column++) {
        known[column] += values[column];
        if (name >= OTHER) busy[column] += values[column];
      }
    }
    for (let column = 0; column < grid.columns; column++) {
      if (!known[column]) continue; // not reported yet, which must not pass for idle
      const at = 4 * (row * grid.columns + column);
      image.data.set(heatChannels(busy[column] / known[column]), at);
      image.data[at + 3] = 255;
    }
  });
  const bitmap = new OffscreenCanvas(image.width, image.height);
  bitmap.getContext("2d").putImageData(image, 0, 0);
  const pixelsPerMs = plot.width / (plot.to - plot.from);
  const { pen } = plot;
  pen.save();
  pen.clip(new Path2D(`M${LEFT} 0H${plot.x(grid.end)}V${height}H${LEFT}z`));
  pen.imageSmoothingEnabled = false;
  pen.drawImage(
    bitmap,
    LEFT + (grid.from - plot.from) * pixelsPerMs,
    0,
    grid.columns * grid.step * pixelsPerMs,
    height,
  );
  pen.restore();
}

/** One odd PE vanishes in a row of many, so the tree's outliers get strips of their own. */
function drawOutliers(plot, store, top) {
  [
    ["busiest", -1],
    ["idlest", 0],
  ].forEach(([label, end], strip) => {
    const y = top + strip * STRIP;
    plot.label(label, y + STRIP / 2 - 1);
    for (const [second, ranked] of store.outliers) {
      const [busy, pe] = ranked.at(end);
      const [left, right] = [plot.x(1000 * second), plot.x(Math.min(1000 * second + 1000, store.end))];
      plot.box(left, y, right - left - (right - left > 8), STRIP - 2, heat(busy));
      const name = right - left > 56 ? `PE ${pe}` : `${pe}`;
      if (right - left > 32)
        plot.text(name, (left + right) / 2, y + STRIP / 2 - 1, "center", busy > 0.55 ? theme.card : theme.text);
    }
  });
}

function drawKey(plot, y, pesPerRow) {
  plot.text(
    pesPerRow > 1 ? `Time in methods; each row is the mean of ${pesPerRow} PEs` : "Time in methods",
    LEFT,
    y,
    "left",
  );
  for (let level = 0; level < 100; level++) plot.box(plot.right - 134 + level, y - 4, 1.5, 8, heat(level / 99));
  plot.text("0%", plot.right - 139, y);
  plot.text("100%", plot.right, y);
}

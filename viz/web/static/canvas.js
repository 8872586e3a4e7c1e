// What every chart shares: the theme's colours, a sharp canvas, and the time axis.

import { clock } from "viewer/format.js";

export const LEFT = 80;
const STEPS = [1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 3e4, 6e4, 12e4, 3e5, 6e5, 18e5, 36e5];

export const theme = {};

export function readTheme() {
  const style = getComputedStyle(document.body);
  for (const name of ["card", "line", "text", "muted", "accent", "idle", "overhead", "unknown", "warn", "good"]) {
    theme[name] = style.getPropertyValue(`--${name}`).trim();
  }
  theme.font = `11px ${style.fontFamily}`;
  const hexes = style.getPropertyValue("--ramp").trim().split(" ");
  const stops = hexes.map((hex) => [1, 3, 5].map((at) => Number.parseInt(hex.slice(at, at + 2), 16)));
  theme.ramp = Array.from({ length: 101 }, (_, level) => {
    const place = (level / 100) * (stops.length - 1);
    const below = Math.min(Math.floor(place), stops.length - 2);
    return stops[below].map((low, channel) => Math.round(low + (stops[below + 1][channel] - low) * (place - below)));
  });
}

export const heatChannels = (share) => theme.ramp[Math.round(100 * Math.min(Math.max(share, 0), 1))];
export const heat = (share) => `rgb(${heatChannels(share)})`;

/** The smallest round number of milliseconds that is at least `least`. */
export const roundStep = (least) =>
  STEPS.find((step) => step >= least) ?? 36e5 * 2 ** Math.ceil(Math.log2(least / 36e5));

/** A cleared canvas in CSS pixels, whose x axis runs over `range` right of the labels. */
export class Plot {
  constructor(canvas, height, range = { from: 0, to: 1 }) {
    canvas.style.height = `${height}px`;
    Object.assign(this, { canvas, height, from: range.from, to: range.to, right: canvas.clientWidth });
    this.width = Math.max(this.right - LEFT, 1);
    const pixels = [Math.round(this.right * devicePixelRatio), Math.round(height * devicePixelRatio)];
    if (canvas.width !== pixels[0] || canvas.height !== pixels[1]) [canvas.width, canvas.height] = pixels;
    this.pen = canvas.getContext("2d");
    this.pen.reset();
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = theme.font;
    this.pen.textBaseline = "middle";
  }

  x(ms) {
    const exact = LEFT + (this.width * (ms - this.from)) / (this.to - this.from);
    return Math.round(Math.min(Math.max(exact, LEFT), this.right) * devicePixelRatio) / devicePixelRatio;
  }

  /** Where a pointer event is on this plot, or null if it is elsewhere. */
  locate(pointer) {
    if (pointer?.target !== this.canvas || pointer.offsetX < LEFT) return null;
    return {
      x: pointer.offsetX,
      y: pointer.offsetY,
      ms: this.from + ((pointer.offsetX - LEFT) / this.width) * (this.to - this.from),
    };
  }

  box(x, y, width, height, colour) {
    this.pen.fillStyle = colour;
    this.pen.fillRect(x, y, width, height);
  }

  text(text, x, y, align = "right", colour = theme.muted) {
    this.pen.fillStyle = colour;
    this.pen.textAlign = align;
    this.pen.fillText(text, x, y);
  }

  label(text, y) {
    let shown = text;
    for (let keep = text.length; keep && this.pen.measureText(shown).width > LEFT - 8; keep--)
      shown = `${text.slice(0, keep)}…`;
    this.text(shown, LEFT - 8, y);
  }

  /** Draws `layers` of [colour, share by column] on top of each other, as steps. */
  stack(grid, layers, top, height) {
    const sums = new Float64Array(grid.columns);
    const outlines = layers.map(([colour, shares]) => {
      const path = new Path2D();
      path.moveTo(this.x(grid.begin(0)), top + height);
      for (let column = 0; column < grid.columns; column++) {
        sums[column] += shares[column];
        const y = top + height * (1 - Math.min(sums[column], 1));
        path.lineTo(this.x(grid.begin(column)), y);
        path.lineTo(this.x(grid.begin(column + 1)), y);
      }
      path.lineTo(this.x(grid.begin(grid.columns)), top + height);
      return [colour, path];
    });
    for (const [colour, path] of outlines.reverse()) {
      this.pen.fillStyle = colour;
      this.pen.fill(path);
    }
  }

  timeAxis(y) {
    const step = roundStep(((this.to - this.from) * 64) / this.width);
    for (let ms = Math.ceil(this.from / step) * step; ms <= this.to; ms += step) {
      const x = this.x(ms);
      this.box(Math.min(x, this.right - 1), y, 1, 4, theme.overhead);
      if (x < this.right - 22) this.text(clock(ms, step), x, y + 13, "center");
    }
  }

  cursor(ms, top, height) {
    if (ms !== null) this.box(this.x(ms), top, 1, height, `${theme.text}99`);
  }
}

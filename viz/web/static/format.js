// Numbers as a person reads them.

const rounded = (number) => String(Number(number.toPrecision(3)));

function scaled(number, units) {
  const [step, unit] = units.find(([size]) => number >= 0.9995 * size) ?? units.at(-1);
  return rounded(number / step) + unit;
}

export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
export const whole = (number) => number.toLocaleString("en");
export const count = (number, thing) => `${whole(number)} ${thing}${number === 1 ? "" : "s"}`;
export const amount = (number) =>
  scaled(number, [
    [1e9, " G"],
    [1e6, " M"],
    [1e3, " k"],
    [1, ""],
  ]);
export const size = (bytes) =>
  scaled(bytes, [
    [1e12, " TB"],
    [1e9, " GB"],
    [1e6, " MB"],
    [1e3, " kB"],
    [1, " B"],
  ]);

export function duration(seconds) {
  if (seconds >= 7200) return `${rounded(seconds / 3600)} h`;
  if (seconds >= 300) return `${rounded(seconds / 60)} min`;
  return seconds
    ? scaled(seconds, [
        [1, " s"],
        [1e-3, " ms"],
        [1e-6, " µs"],
        [1e-9, " ns"],
      ])
    : "0 s";
}

/** A moment of the run, to the precision of `step`. Both are in milliseconds. */
export function clock(ms, step) {
  const digits = step >= 1000 ? 0 : step >= 100 ? 1 : step >= 10 ? 2 : 3;
  if (ms < 60000) return `${(ms / 1000).toFixed(digits)} s`;
  const minutes = Math.floor(ms / 60000);
  const seconds = ((ms % 60000) / 1000).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  if (minutes < 60) return `${minutes}:${seconds}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${seconds}`;
}

export function value(number) {
  if (number === null) return "not finite";
  if (Number.isInteger(number) && Math.abs(number) < 1e9) return whole(number);
  const plain = Math.abs(number) >= 1e-3 && Math.abs(number) < 1e6;
  return plain ? String(Number(number.toPrecision(4))) : number.toExponential(2);
}

export function pesLabel(row, perRow, pes) {
  const last = Math.min((row + 1) * perRow, pes) - 1;
  return last === row * perRow ? `PE ${last}` : `PEs ${row * perRow}–${last}`;
}

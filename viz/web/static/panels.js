// The parts of the page that are text.

import { showBalance } from "viewer/balance.js";
import { byId, element, fill, swatch } from "viewer/dom.js";
import { amount, clock, count, duration, percent, size, whole } from "viewer/format.js";

const LONG_SECONDS = 3;
const BUILT_IN_FILTERS = ["second", "statistics", "histogram", "outliers", "classes", "chares"];
const MOST_METHODS = 200;

const cell = (...children) => element("td", "", ...children);
const body = (id) => byId(id).tBodies[0];

function nameCell(store, name) {
  return Object.assign(element("td", "name", swatch(store.colourOf(name)), name), { title: name });
}

export function showSummary(store) {
  const { summary } = store;
  const { recent, monitor } = summary;
  document.title = `${percent(recent.utilization)} ${summary.command.join(" ")} · charmlike`;
  fill(byId("command"), summary.command.join(" "));
  const figures = {
    "In methods": percent(recent.utilization, 1),
    Overhead: percent(recent.overhead, 1),
    Idle: percent(recent.idle, 1),
    "Calls a second": amount(recent.calls_per_second),
    "Messages a second": amount(recent.messages_per_second),
    Traffic: `${size(recent.bytes_per_second)}/s`,
    Memory: size(summary.memory.reduce((sum, bytes) => sum + bytes, 0)),
  };
  const figure = ([label, text]) => element("div", "", element("span", "muted", label), element("b", "", text));
  fill(byId("figures"), ...Object.entries(figures).map(figure));
  fill(byId("judged"), summary.live ? `last ${duration(Math.max(Math.round(recent.seconds), 1))}` : "whole run");
  const finding = ({ kind, title, evidence, advice }) =>
    element(
      "div",
      `finding ${kind}`,
      element("h3", "", title),
      element("p", "", evidence),
      element("p", "muted", advice),
    );
  fill(
    byId("findings"),
    ...(summary.findings.length
      ? summary.findings.map(finding)
      : [element("p", "muted", "Too little has run to judge.")]),
  );
  showMethods(store);
  showFilters(store);
  showBalance(summary);
  const cpu = `${percent(monitor.cores, 2)} of a core for ${count(summary.hosts, "agent")}`;
  const bytes = summary.live
    ? `${size(monitor.bytes_per_second)}/s on the links`
    : `${size(monitor.profile_bytes)} of profile`;
  fill(byId("cost"), `The monitor's own cost: ${cpu}, and ${bytes}.`);
}

function showMethods(store) {
  const { methods, phases } = store.summary;
  const row = ({ name, calls, seconds: total, share, median, p99 }, first = nameCell(store, name)) => {
    const bar = element("div");
    Object.assign(bar.style, { width: percent(share ?? 0, 1), background: store.colourOf(name) });
    const grains = [median, p99].map((grain) => cell(grain ? duration(grain) : ""));
    return element(
      "tr",
      "",
      first,
      cell(whole(calls)),
      cell(duration(total)),
      cell(share === undefined ? "" : percent(share, 1)),
      element("td", "meter", bar),
      ...grains,
    );
  };
  const phaseRow = ([name, phase]) => row(phase, element("td", "name", element("span", "muted", "phase "), name));
  fill(
    body("methods"),
    ...methods.slice(0, MOST_METHODS).map((method) => row(method)),
    ...Object.entries(phases).map(phaseRow),
  );
}

function showFilters(store) {
  const { filters, pes } = store.summary;
  const { statistics, histogram, classes } = filters;
  byId("across-card").hidden = pes <= 16 || !(statistics && histogram && classes);
  if (!byId("across-card").hidden) {
    const spread = `${percent(statistics.mean)} ± ${percent(statistics.deviation)} busy, ${percent(statistics.min)} to ${percent(statistics.max)}`;
    fill(byId("across-note"), `${spread}, at ${clock(1000 * filters.second, 1000)}`);
    const row = ([method, , members, busy, examples]) =>
      element(
        "tr",
        "",
        cell(whole(members)),
        nameCell(store, method || "idle"),
        cell(percent(busy / members / 100)),
        cell(`PE ${examples[0]}`),
      );
    fill(
      body("classes"),
      ...classes
        .toSorted((a, b) => b[2] - a[2])
        .slice(0, 8)
        .map(row),
    );
  }
  const own = Object.entries(filters).filter(([name]) => !BUILT_IN_FILTERS.includes(name));
  byId("filters-card").hidden = !own.length;
  fill(byId("filters"), own.map(([name, state]) => `${name}: ${JSON.stringify(state)}`).join("\n"));
}

/** Rows keep their place and their button, which could not be pressed if it were replaced ten times a second. */
export function showNow(store, live) {
  const { summary, job } = store;
  const many = job.pes > 16;
  const order = (a, b) => b[3] - a[3] || Math.floor(b[2]) - Math.floor(a[2]) || a[0] - b[0];
  const running = many ? store.running.toSorted(order).slice(0, 32) : store.running;
  const hosts = summary.hosts > 1 ? ` on ${summary.hosts} hosts` : "";
  fill(byId("facts"), `${count(job.pes, "PE")}${hosts} · job ${summary.job} · ${clock(store.end, 1000)}`);
  fill(byId("now-title"), live ? "Right now" : "At the end");
  fill(byId("now-note"), many ? "the longest in one method first" : "");
  const table = body("now");
  while (table.rows.length > running.length) table.deleteRow(-1);
  while (table.rows.length < running.length) {
    const button = Object.assign(element("button", "", "Stack"), { onclick: () => showStack(button.value) });
    table.append(element("tr", "", cell(), element("td", "name"), cell(), cell(), cell(button)));
  }
  running.forEach(([pe, activity, seconds, working], at) => {
    const [number, name, time, queue, last] = table.rows[at].cells;
    const row = Math.floor(pe / job.pesPerRow);
    fill(number, `${pe}`);
    fill(name, swatch(store.colourOf(activity)), activity);
    name.title = `${activity}\n${size(summary.memory[row] / job.pesPerRow)} of memory`;
    fill(time, seconds ? duration(seconds) : "<1 ms");
    time.className = working && seconds >= LONG_SECONDS ? "long" : "";
    fill(queue, amount(summary.queued[row]));
    Object.assign(last.firstChild, { value: pe, hidden: !live });
  });
}

async function showStack(pe) {
  const dialog = byId("stack");
  fill(dialog.querySelector("h2"), `Python stack of PE ${pe}`);
  fill(dialog.querySelector("pre"), "Asking…");
  dialog.showModal();
  const text = await fetch(`stack${location.search}&pe=${pe}`).then(
    (reply) => reply.text(),
    () => "The viewer has gone.",
  );
  fill(dialog.querySelector("pre"), text || "The PE did not answer.");
}

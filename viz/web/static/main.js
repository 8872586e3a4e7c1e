// Takes in the run, live or saved in the page, and redraws whenever something has changed.

import { drawRounds } from "viewer/balance.js";
import { LEFT, readTheme } from "viewer/canvas.js";
import { byId, choices, fill } from "viewer/dom.js";
import { drawCounters, drawHistogram, drawTraffic } from "viewer/figures.js";
import { showNow, showSummary } from "viewer/panels.js";
import { drawRows } from "viewer/rows.js";
import { Store } from "viewer/store.js";
import { drawChart, drawOverview, drawPhases } from "viewer/timeline.js";
import { View } from "viewer/view.js";

const SPANS = { "100 ms": 100, "1 s": 1e3, "10 s": 1e4, "1 min": 6e4, All: Infinity };
// Past this many numbers the page starts again from the viewer's history, which is bounded.
const MOST_CELLS = 12e6;

const view = new View(redraw);
const markSpan = choices(byId("spans"), Object.keys(SPANS), (label) => view.show(SPANS[label]));
const markMeasure = choices(byId("measures"), ["messages", "bytes"], (label) => {
  measure = label;
  redraw();
});
let store = new Store();
let measure = "messages";
let connected = true;
let pointer = null;
let shownSummary = null;
let scheduled = false;

function redraw() {
  if (!scheduled) requestAnimationFrame(draw);
  scheduled = true;
}

function draw() {
  scheduled = false;
  const { summary } = store;
  const live = connected && summary?.live;
  const ended = summary && !summary.live && (summary.complete ? "Ended" : summary.snapshot ? "Snapshot" : "Cut short");
  const state = ended || (live ? (view.following ? "Live" : "Paused") : connected ? "Connecting" : "Disconnected");
  fill(byId("status"), state);
  byId("status").dataset.state = state;
  if (!summary) return;

  view.settle(store.end, live);
  markSpan(Object.keys(SPANS).find((label) => SPANS[label] === view.span));
  markMeasure(measure);
  byId("pause").hidden = !live;
  fill(byId("pause"), view.following ? "Pause" : "Go live");
  if (summary !== shownSummary) showSummary(store);
  shownSummary = summary;
  showNow(store, live);

  byId("tip").hidden = true;
  const timed = pointer?.target.classList.contains("timed") && pointer.offsetX >= LEFT;
  const cursor = timed
    ? view.from + ((pointer.offsetX - LEFT) / (pointer.target.clientWidth - LEFT)) * (view.to - view.from)
    : null;
  for (const chart of [drawChart, drawRounds, drawPhases, drawRows, drawCounters]) chart(store, view, pointer, cursor);
  drawOverview(store, view);
  drawTraffic(store, measure, pointer);
  drawHistogram(store, pointer);
}

function take(message) {
  if (!store.summary && !message.summary.live) view.span = Infinity;
  store.take(message);
  redraw();
}

function connect() {
  const socket = new WebSocket(`ws://${location.host}/stream${location.search}`);
  // Asking for each message is what lets the viewer send a slow page coarser frames.
  socket.onopen = () => socket.send("next");
  socket.onmessage = ({ data }) => {
    take(JSON.parse(data));
    if (store.cells > MOST_CELLS && store.summary.live) {
      socket.onclose = null;
      socket.close();
      store = new Store();
      connect();
    } else socket.send("next");
  };
  socket.onclose = () => {
    connected = false;
    redraw();
  };
}

async function openSaved(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  take(await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json());
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  readTheme();
  shownSummary = null;
  redraw();
}

function point(event) {
  const next = event.type === "pointermove" && event.target instanceof HTMLCanvasElement ? event : null;
  if (next || pointer) redraw();
  pointer = next && {
    target: next.target,
    offsetX: next.offsetX,
    offsetY: next.offsetY,
    clientX: next.clientX,
    clientY: next.clientY,
  };
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setTheme(prefersDark.matches);
prefersDark.onchange = () => setTheme(prefersDark.matches);
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
byId("pause").onclick = () => view.pause();
for (const id of ["chart", "rounds", "phases", "rows"]) view.attachChart(byId(id));
view.attachOverview(byId("overview"));
view.attachKeys();
for (const type of ["pointermove", "pointerout"]) addEventListener(type, point);
addEventListener("resize", redraw);

const saved = byId("saved").textContent;
if (saved) openSaved(saved);
else connect();

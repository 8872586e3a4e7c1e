// Which stretch of the run is on show, and the gestures that change it.

import { LEFT } from "viewer/canvas.js";

const SHORTEST = 20;

export class View {
  span = 10000; // Infinity for the whole run
  following = true;
  from = 0;
  to = 1;
  end = 0;

  constructor(changed) {
    this.changed = changed;
  }

  /** Call before drawing, with the end of the data. */
  settle(end, live) {
    this.end = end;
    const span = Math.max(live && this.span !== Infinity ? this.span : Math.min(this.span, end), 1);
    if (this.span === Infinity && !this.following) return;
    this.from = Math.max(this.following ? end - span : Math.min(this.from, end - span), 0);
    this.to = this.from + span;
  }

  show(span) {
    if (!this.following) this.from = (this.from + this.to - Math.min(span, this.end)) / 2;
    this.span = span;
    this.following ||= span === Infinity;
    this.changed();
  }

  pause(paused = this.following) {
    this.following = !paused;
    this.changed();
  }

  move(from, span = this.to - this.from) {
    Object.assign(this, { from, to: from + span, span, following: false });
    this.changed();
  }

  /** `anchor` is the fraction of the width that stays where it is. */
  zoom(factor, anchor) {
    const span = Math.max((this.to - this.from) * factor, SHORTEST);
    if (factor > 1 && span >= this.end) this.show(Infinity);
    else this.move(this.from + (this.to - this.from - span) * anchor, span);
  }

  attachChart(canvas) {
    const width = () => canvas.clientWidth - LEFT;
    const onWheel = (event) => {
      if (event.offsetX < LEFT) return;
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
        this.move(this.from + (event.deltaX / width()) * (this.to - this.from));
      else this.zoom(Math.exp(event.deltaY * (event.deltaMode ? 0.06 : 0.003)), (event.offsetX - LEFT) / width());
    };
    canvas.addEventListener("wheel", onWheel, { passive: false });
    canvas.addEventListener("dblclick", () => this.show(Infinity));
    onDrag(
      canvas,
      (event) => event.movementX && this.move(this.from - (event.movementX / width()) * (this.to - this.from)),
    );
  }

  attachOverview(canvas) {
    const centre = (event) => {
      const span = this.span === Infinity ? Math.max(this.end / 5, SHORTEST) : this.to - this.from;
      this.move(((event.offsetX - LEFT) / (canvas.clientWidth - LEFT)) * this.end - span / 2, span);
    };
    canvas.addEventListener("pointerdown", centre);
    onDrag(canvas, centre);
  }

  attachKeys() {
    const step = (direction) => this.move(this.from + (direction * (this.to - this.from)) / 5);
    const closer = () => this.zoom(0.5, 0.5);
    const actions = {
      " ": () => this.pause(),
      ArrowLeft: () => step(-1),
      ArrowRight: () => step(1),
      "+": closer,
      "=": closer,
      "-": () => this.zoom(2, 0.5),
    };
    addEventListener("keydown", (event) => {
      const pressesButton = event.key === " " && event.target !== document.body;
      if (!(event.key in actions) || pressesButton || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      actions[event.key]();
    });
  }
}

function onDrag(canvas, dragged) {
  canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
  canvas.addEventListener("pointermove", (event) => event.buttons === 1 && dragged(event));
}

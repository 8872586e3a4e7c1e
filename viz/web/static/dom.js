// Elements are built here and nowhere else, always from text nodes, so that a user's names stay text.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function swatch(colour) {
  const made = element("span", "swatch");
  made.style.background = colour;
  return made;
}

/** Leaves equal content alone, so that text can be selected while the page updates. */
export function fill(parent, ...children) {
  const fresh = [...element("div", "", ...children).childNodes];
  const same =
    fresh.length === parent.childNodes.length && fresh.every((node, at) => node.isEqualNode(parent.childNodes[at]));
  if (!same) parent.replaceChildren(...fresh);
}

export function choices(parent, labels, choose) {
  parent.append(
    ...labels.map((label) => Object.assign(element("button", "", label), { onclick: () => choose(label) })),
  );
  return (chosen) => {
    for (const button of parent.children) button.ariaPressed = button.textContent === chosen;
  };
}

/** `lines` are [colour or null, label, value]. */
export function showTip(pointer, title, lines) {
  const tip = byId("tip");
  const line = ([colour, label, value]) =>
    element("p", "", colour ? swatch(colour) : "", element("span", "name", label), element("b", "", value));
  fill(tip, element("p", "muted", title), ...lines.map(line));
  tip.hidden = false;
  const fitsRight = pointer.clientX + 16 + tip.offsetWidth < innerWidth;
  tip.style.left = `${Math.max(fitsRight ? pointer.clientX + 16 : pointer.clientX - 16 - tip.offsetWidth, 0)}px`;
  tip.style.top = `${Math.min(pointer.clientY + 12, innerHeight - tip.offsetHeight - 8)}px`;
}

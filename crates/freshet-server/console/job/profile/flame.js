// A flame graph that grows downwards. A click or Enter zooms in, Escape zooms out, and the arrow keys move.

import { h, patch } from "../../lib/dom.js";
import * as format from "../../lib/format.js";

/** @typedef {import("./tree.js").Frame} Frame */

const ROW = 20;
/** Narrower frames would be under two pixels wide. Zooming in brings them out. */
const LEAST_SHARE = 0.002;

/** The end of a path says most: `<a::Type<T> as b::Trait>::call::{closure#0}` becomes `Type::call`. */
function shortName(name) {
  // Whether each open bracket holds the type that the function is of, as opposed to a type argument.
  const open = [];
  let path = "";
  for (const [piece] of name.matchAll(/->|[<>]| as |./g)) {
    if (piece === "<") open.push(path === "");
    else if (piece === ">") open.pop();
    else if (piece === " as ") open[open.length - 1] = false;
    else if (open.every(Boolean)) path += piece;
  }
  return path.split("::").filter((part) => part && !part.startsWith("{")).slice(-2).join("::") || name;
}

/** One crate's functions share a colour. */
function hue(name) {
  const crate = name.match(/\w+/)?.[0] ?? "";
  return 20 + ([...crate].reduce((hash, letter) => (hash * 31 + letter.charCodeAt(0)) % 997, 0) % 70);
}

/** @param {Frame} root @returns {{element: HTMLElement, search: (text: string) => void, reset: () => void}} */
export function flameGraph(root) {
  const frames = h("div", { class: "frames", role: "group", "aria-label": "Flame graph" });
  const caption = h("p", { class: "mono clip caption" });
  let zoomed = root;
  let active = root;
  let sought = "";

  const describe = (frame) =>
    `${(100 * frame.samples / root.samples).toFixed(1)}% (${format.plural(frame.samples, "sample")}) ${frame.name}`;
  const isShown = (frame) => frame.samples >= zoomed.samples * LEAST_SHARE;

  function visible() {
    const shown = [];
    for (let frame = zoomed.parent; frame; frame = frame.parent) shown.unshift(frame);
    const add = (frame) => {
      shown.push(frame);
      frame.children.filter(isShown).forEach(add);
    };
    add(zoomed);
    return shown;
  }

  function moveTo(frame, zoom = zoomed) {
    [active, zoomed] = [frame, zoom];
    draw();
    frames.querySelector("[tabindex='0']").focus();
  }

  function onkeydown(event) {
    const shown = visible();
    const row = shown.filter((frame) => frame.depth === active.depth);
    const to = {
      ArrowUp: active.parent,
      ArrowDown: shown.find((frame) => frame.parent === active),
      ArrowLeft: row[row.indexOf(active) - 1],
      ArrowRight: row[row.indexOf(active) + 1],
      Escape: root,
    };
    if (!(event.key in to) || event.altKey) return;
    event.preventDefault();
    moveTo(to[event.key] ?? active, event.key === "Escape" ? root : zoomed);
  }

  function bar(frame) {
    const above = frame.depth < zoomed.depth;
    const share = above ? 1 : frame.samples / zoomed.samples;
    const tell = () => patch(caption, describe(frame));
    return h("button", {
      key: `${frame.depth} ${frame.start}`,
      class: [above && "above", sought && (frame.name.toLowerCase().includes(sought) ? "found" : "passed")],
      style: {
        left: `${above ? 0 : (100 * (frame.start - zoomed.start)) / zoomed.samples}%`,
        width: `${100 * share}%`,
        top: `${frame.depth * ROW}px`,
        "--hue": hue(frame.name),
      },
      tabindex: frame === active ? 0 : -1,
      "aria-label": describe(frame),
      onclick: () => moveTo(frame, frame),
      onfocus: tell,
      onpointerenter: tell,
      onkeydown,
    }, share > 0.02 && h("span", null, shortName(frame.name)));
  }

  function draw() {
    const shown = visible();
    frames.style.height = `${shown.reduce((most, frame) => Math.max(most, frame.depth + 1), 0) * ROW}px`;
    patch(frames, shown.map(bar));
  }

  draw();
  patch(caption, describe(root));
  return {
    element: h("div", { class: "card flame" }, caption, frames),
    search(text) {
      sought = text;
      draw();
    },
    reset: () => moveTo(root, root),
  };
}

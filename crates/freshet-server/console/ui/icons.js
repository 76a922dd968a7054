// Line icons on a grid of 16 by 16. They only decorate: what holds one also has words or a label.

import { svg } from "../lib/dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";

const PATHS = {
  bell: "M2.5 11.5h11L12 9V6a4 4 0 0 0-8 0v3zM6.5 14h3",
  braces: "M6 2C3 2 5.5 8 2 8c3.5 0 1 6 4 6M10 2c3 0 .5 6 4 6c-3.5 0-1 6-4 6",
  check: "M3 8.5l3.5 3.5L13 4.5",
  close: "M4 4l8 8M12 4l-8 8",
  code: "M5 4.5L1.5 8L5 11.5M11 4.5L14.5 8L11 11.5M9 3L7 13",
  copy: "M5.5 5.5h8v8h-8zM10.5 3V2.5h-8v8H3",
  dark: "M13.5 9.5A6 6 0 1 1 6.5 2.5a5.2 5.2 0 0 0 7 7z",
  database: "M2.5 4c0-3 11-3 11 0s-11 3-11 0v8c0 3 11 3 11 0V4M2.5 8c0 3 11 3 11 0",
  down: "M4 6l4 4l4-4",
  error: `${RING}M6 6l4 4M10 6l-4 4`,
  info: `${RING}M8 7.5V11M8 5v.1`,
  jobs: "M1.5 8h3l2-5l3 10l2-5h3",
  key: "M5 8a3 3 0 1 0 0 6a3 3 0 0 0 0-6M7.2 8.8L13.5 2.5M11.5 4.5l2 2",
  leave: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3l-3 3",
  light: "M8 5.5a2.5 2.5 0 1 0 0 5a2.5 2.5 0 0 0 0-5M8 1.5v1M8 13.5v1M1.5 8h1M13.5 8h1M3.4 3.4l.7.7M11.9 11.9l.7.7M3.4 12.6l.7-.7M11.9 4.1l.7-.7",
  minus: "M3 8h10",
  ok: `${RING}M5.5 8.2l1.8 1.8l3.2-3.7`,
  play: "M4.5 2.5v11l9-5.5z",
  plus: "M8 3v10M3 8h10",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9M10.3 10.3L14 14",
  server: "M2 2.5h12v4.5H2zM2 9h12v4.5H2zM4.5 4.75h.1M4.5 11.25h.1",
  stop: `${RING}M6.25 6.25h3.5v3.5h-3.5z`,
  system: "M2 3h12v8H2zM6 14h4M8 11v3",
  table: "M2 3h12v10H2zM2 6.5h12M6.5 6.5V13",
  trash: "M2.5 4h11M6 4V2h4v2M4 4l.5 10h7L12 4",
  up: "M4 10l4-4l4 4",
  warning: "M8 2L1.5 13.5h13zM8 6.5v3M8 11.5v.1",
};

/** @param {keyof PATHS} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, svg("path", { d: PATHS[name] }));
}

// Small pieces that many pages share.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { link } from "../lib/router.js";
import { icon } from "./icons.js";
import { toast } from "./toast.js";

/** @typedef {import("../lib/dom.js").Child} Child */
/** @typedef {"neutral" | "info" | "ok" | "warning" | "error"} Tone */

/** @param {Child} title @param {Child} [text] @param {...Child} actions */
export function pageHeader(title, text, ...actions) {
  return h("header", { class: "page-header" },
    h("div", null, h("h1", null, title), text && h("p", { class: "muted" }, text)),
    h("div", { class: "row" }, actions));
}

/** A titled part of a page. @param {string} title @param {Child} actions @param {...Child} children */
export function section(title, actions, ...children) {
  return h("section", { class: "section", key: title },
    h("header", null, h("h2", null, title), h("div", { class: "row" }, actions)), children);
}

/** @param {Child} text @param {Tone} [tone] */
export function badge(text, tone = "neutral") {
  return h("span", { class: ["badge", tone] }, text);
}

const STATE_TONES = { running: "ok", scheduling: "info", recovering: "warning", failed: "error" };

export function stateBadge(state) {
  return badge([h("span", { class: "dot" }), format.capital(state)], STATE_TONES[state]);
}

export function jobLink(name) {
  return h("a", { href: link("jobs", name), key: name }, name);
}

/** Links to jobs. Beyond the first few, they are folded away. */
export function jobLinks(names) {
  const FEW = 6;
  const links = (names) => h("div", { class: "links" }, names.map(jobLink));
  if (!names.length) return format.MISSING;
  const rest = names.slice(FEW);
  return [links(names.slice(0, FEW)),
    rest.length > 0 && h("details", null, h("summary", { class: "muted" }, `${rest.length} more`), links(rest))];
}

/** "5 min ago", with the time itself on hover. */
export function timeAgo(at) {
  return at ? h("time", { datetime: at, title: format.dateTime(at) }, format.ago(at)) : format.MISSING;
}

/** Names and their values. @param {([string, Child] | false)[]} pairs @param {"facts" | "stats"} [look] */
export function facts(pairs, look = "facts") {
  const pair = ([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, value));
  return h("dl", { class: look }, pairs.filter(Boolean).map(pair));
}

/** A bar filled to a share from 0 to 1, with its value in words. @param {Tone} [tone] */
export function meter(share, text = format.percent(share), tone = "info") {
  const filled = h("span", { style: { width: format.percent(Math.min(share || 0, 1)) } });
  return h("span", { class: ["meter", tone] }, h("span", { class: "track" }, filled), text);
}

export function copyButton(text, what) {
  const onclick = () => navigator.clipboard.writeText(text).then(() => toast(`Copied ${what}.`));
  // Browsers give the clipboard only to pages on HTTPS or localhost.
  return navigator.clipboard &&
    h("button", { type: "button", class: "button quiet small", "aria-label": `Copy ${what}`, title: "Copy", onclick },
      icon("copy"));
}

// A short message in the corner, which goes by itself.

import { notice } from "./states.js";

/** @param {string} text @param {"ok" | "info" | "warning" | "error"} [tone] */
export function toast(text, tone = "ok") {
  const element = notice(tone, text);
  document.querySelector(".toasts").append(element);
  setTimeout(() => element.remove(), tone === "ok" ? 5000 : 12_000);
}

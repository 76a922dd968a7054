// How the severity of a finding or an alert is shown: by an icon and words as well as by colour.

import { capital } from "../lib/format.js";
import { icon } from "./icons.js";
import { badge } from "./parts.js";

export const SEVERITIES = ["info", "warning", "critical"];

export function severityBadge(severity, text = capital(severity)) {
  const tone = severity === "critical" ? "error" : severity;
  return badge([icon(tone), text], tone);
}

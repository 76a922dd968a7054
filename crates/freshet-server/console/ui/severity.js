// How the severity of a finding or an alert is shown: by an icon and words as well as by colour.

import { capital } from "../lib/format.js";
import { icon } from "./icons.js";
import { badge } from "./parts.js";

export const SEVERITIES = ["info", "warning", "critical"];

export const severityTone = (severity) => (severity === "critical" ? "error" : severity);

export function severityBadge(severity, text = capital(severity)) {
  return badge([icon(severityTone(severity)), text], severityTone(severity));
}

// All that is measured of one operator, and of the tasks that run it.

import { h } from "../../lib/dom.js";
import * as format from "../../lib/format.js";
import { link } from "../../lib/router.js";
import { facts, meter } from "../../ui/parts.js";
import { notice, prose } from "../../ui/states.js";
import { severityTone } from "../../ui/severity.js";

function input({ from, exchange, keys }) {
  return h("div", null, `#${from}, ${exchange}`, keys.length > 0 && ` by ${keys.join(", ")}`);
}

function measures(operator, chain, inputs) {
  const { state, watermark, watermark_delay_ms, lag, time_held_by, lookup_hit_rate, late_rows, bad_records } = operator;
  const rows = (rate, total) => [format.rate(rate), h("span", { class: "muted" }, ` · ${format.compact(total)} in all`)];
  return facts([
    inputs.length > 0 && ["Input", inputs.map(input)],
    inputs.length > 0 && ["Rows in", rows(operator.rows_in_per_second, operator.rows_in)],
    operator.kind !== "Sink" && ["Rows out", rows(operator.rows_out_per_second, operator.rows_out)],
    ["Own time", meter(operator.busy)],
    ["Chain busy", meter(chain.busy)],
    ["Chain blocked", meter(chain.blocked)],
    watermark != null && ["Watermark", h("span", { title: format.behind(watermark_delay_ms) }, format.dateTime(watermark))],
    time_held_by != null && ["Held back by", time_held_by],
    lag != null && ["Lag", format.plural(lag, "record")],
    late_rows > 0 && ["Late rows", format.count(late_rows)],
    bad_records > 0 && ["Bad records", format.count(bad_records)],
    lookup_hit_rate != null && ["Lookup hits", format.percent(lookup_hit_rate)],
    ...(state ? [
      ["State", state.holds],
      ["In memory", `${format.bytes(state.memory_bytes)}, ${format.plural(state.keys_in_memory, "key")}`],
      ["Checkpointed", format.bytes(state.stored_bytes)],
      state.hit_rate != null && ["Cache hits", format.percent(state.hit_rate)],
    ] : []),
    ["Id", h("code", null, operator.id)],
  ]);
}

function tasks(chain) {
  const task = ({ worker, busy, rows_per_second, ended }) =>
    h("li", { class: "row" },
      h("span", { class: "mono clip spacer muted" }, worker),
      ended ? "Ended" : [format.rate(rows_per_second), meter(busy)]);
  return chain.tasks.length > 0 &&
    h("div", null,
      h("h3", null, `${format.plural(chain.tasks.length, "task")} of chain ${chain.number}`),
      h("ul", { class: "plain small tasks" }, chain.tasks.map(task)));
}

/** @param {import("../page.js").Job} job */
export function operatorDetails(job, graph, operator) {
  const chain = graph.chains.find((chain) => chain.number === operator.chain);
  const finding = ({ severity, summary }) =>
    notice(severityTone(severity),
      h("p", null, prose(summary), " ", h("a", { href: link("jobs", job.name, "doctor") }, "See why")));
  return h("aside", { class: "card stack inspector", "aria-label": "Operator" },
    h("div", null,
      h("div", { class: "row" },
        h("h2", { class: "spacer" }, `#${operator.number} ${operator.kind}`),
        h("a", { href: link("jobs", job.name, "charts", { operator: operator.id }) }, "Charts")),
      h("p", { class: "mono muted detail" }, operator.detail || operator.table)),
    job.findings.filter((each) => each.operator === operator.id).map(finding),
    measures(operator, chain, graph.edges.filter((edge) => edge.to === operator.number)),
    tasks(chain));
}

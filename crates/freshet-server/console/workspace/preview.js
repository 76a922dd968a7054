// A cell's preview: the rows as they come, folded into a table or as changes. Leaving it ends it on the cluster.

import * as api from "../lib/api.js";
import { h, patch } from "../lib/dom.js";
import { capital, count, plural } from "../lib/format.js";
import { button, select } from "../ui/forms.js";
import { notice, problemNotice } from "../ui/states.js";
import { table } from "../ui/table.js";
import { Folded } from "./changes.js";

const SHOWN_ROWS = 200;
const REDRAW_MS = 100;
const NUMBERS = /^(TINYINT|SMALLINT|INT|BIGINT|DECIMAL|FLOAT|DOUBLE)\b/;

const value = (text) => (text === null ? h("span", { class: "null" }, "NULL") : text);

/** Only one runs at a time: each holds one of the browser's six connections, and one of a worker's two places. */
let stopRunning;

function rowsTable({ columns, folded, latest }, asChanges) {
  const column = ({ name, type }, i) => ({
    title: [name, h("span", { class: "type" }, type.replace(/ NOT NULL$/, ""))],
    class: NUMBERS.test(type) ? "number" : undefined,
    cell: ([, values]) => value(values[i]),
  });
  const kind = { title: "Change", cell: ([kind]) => h("span", { class: ["toned", kind[0] === "+" ? "ok" : "error"] }, kind) };
  const rows = asChanges ? latest.map(([kind, ...values]) => [kind, values]) : [...folded.rows.entries().take(SHOWN_ROWS)];
  const element = table({ label: "Preview", columns: [asChanges && kind, ...columns.map(column)], rows });
  element.tabIndex = 0;
  return element;
}

function tally({ folded, changes }, asChanges) {
  const [number, noun, end] = asChanges ? [changes, "change", "last"] : [folded?.rows.size ?? 0, "row", "first"];
  return plural(number, noun) + (number > SHOWN_ROWS ? `, the ${end} ${count(SHOWN_ROWS)} shown` : "");
}

/** Notes an event of `POST previews`. */
function hear(run, event) {
  switch (event.event) {
    case "planned":
      Object.assign(run, { plan: event, folded: new Folded(event.key), columns: event.shown?.columns.map((name) => ({ name, type: "" })) });
      return hear(run, { event: "rows", rows: event.shown?.rows.map((row) => ["+I", ...row]) ?? [] });
    case "started":
      return (run.waiting = event.job.waiting);
    case "columns":
      return (run.columns = event.columns);
    case "rows":
      event.rows.forEach((change) => run.folded.apply(change));
      return Object.assign(run, { waiting: null, changes: run.changes + event.rows.length, latest: [...run.latest, ...event.rows].slice(-SHOWN_ROWS) });
    case "warning":
      return run.warnings.push(event.problem);
    case "limited":
      return (run.end = `Stopped ${event.reason}`);
    case "finished":
      return (run.end = "Finished");
    case "failed":
      throw new api.Problem(event.problem);
  }
}

/** @param {{request: () => Promise<any>, signal: AbortSignal, onClose: () => void}} options `request` gives the body. */
export function preview({ request, signal, onClose }) {
  const element = h("div", { class: "preview" });
  let run;
  let asChanges = false;
  let timer;

  function draw() {
    timer = clearTimeout(timer);
    if (!run) return patch(element);
    const { plan, end, problem, waiting, columns } = run;
    const outputs = plan?.outputs.length > 1 && select(
      { "aria-label": "What to preview", onchange: (event) => start(Number(event.currentTarget.value)) },
      plan.outputs.map((name, i) => [i, name]), plan.output);
    patch(element,
      h("div", { class: "row bar" },
        !end && h("span", { class: "spinner", key: "spinner" }),
        h("strong", { role: "status" }, end ?? (waiting ? "Waiting" : plan ? "Running" : "Starting")),
        columns && h("span", { class: "muted" }, tally(run, asChanges)),
        h("span", { class: "spacer", key: "spacer" }),
        outputs,
        run.changes > 0 && button("Changes", () => { asChanges = !asChanges; draw(); }, { class: "quiet small", "aria-pressed": asChanges }),
        button(end ? "Close" : "Stop", end ? close : stop, { class: "small", key: "end" })),
      waiting && !end && notice("info", capital(waiting)),
      plan?.notes.length > 0 && h("p", { class: "muted small note" }, plan.notes.map((note) => `${capital(note)}.`).join(" ")),
      run.warnings.length > 0 && notice("warning", run.warnings.map(({ message, hint }) => h("p", null, `${capital(message)}: ${hint}.`))),
      problem && problemNotice(problem),
      columns && (!problem || run.changes > 0) && rowsTable(run, asChanges));
  }

  function stop() {
    run?.stopping.abort();
  }

  function close() {
    stop();
    run = undefined;
    draw();
    onClose();
  }

  /** @param {number} [output] */
  async function start(output) {
    stopRunning?.();
    stopRunning = stop;
    const mine = (run = { stopping: new AbortController(), changes: 0, latest: [], warnings: [] });
    const ended = AbortSignal.any([signal, mine.stopping.signal]);
    draw();
    try {
      for await (const event of api.stream("previews", { ...(await request()), output }, { signal: ended })) {
        hear(mine, event);
        timer ??= setTimeout(draw, REDRAW_MS);
      }
    } catch (error) {
      if (!ended.aborted) Object.assign(mine, { end: "Failed", problem: error });
      if (!ended.aborted && !(error instanceof api.Problem)) reportError(error);
    }
    mine.end ??= "Stopped";
    draw();
  }

  return { element, start, stop };
}

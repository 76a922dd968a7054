// The cluster's workers, and how full they are.

import * as api from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { badge, facts, jobLinks, meter, pageHeader } from "../ui/parts.js";
import { empty, live } from "../ui/states.js";
import { table } from "../ui/table.js";

const used = (worker) => worker.slots - worker.free_slots;

function labels(worker) {
  const all = Object.entries(worker.labels ?? {}).map(([name, value]) => [badge(`${name}=${value}`), " "]);
  return all.length ? all : format.MISSING;
}

function render(workers) {
  if (!workers.length) {
    const command = `freshet worker --coordinator ${location.host} --listen HOST:PORT`;
    return empty("No workers have joined", ["Jobs wait until there is one. Start it with ", h("code", null, command), "."]);
  }
  const sum = (value) => workers.reduce((sum, worker) => sum + value(worker), 0);
  return [
    facts([
      ["Workers", format.count(workers.length)],
      ["Slots in use", format.count(sum(used))],
      ["Free slots", format.count(sum((worker) => worker.free_slots))],
      ["Memory budget", format.bytes(sum((worker) => worker.memory))],
    ], "stats"),
    table({
      label: "Workers",
      rows: workers,
      key: (worker) => worker.address,
      columns: [
        { title: "Address", cell: (worker) => h("span", { class: "mono" }, worker.address) },
        { title: "State", cell: (worker) => (worker.draining ? badge("Draining", "warning") : badge("Ready", "ok")) },
        { title: "Slots", cell: (worker) => meter(used(worker) / worker.slots, `${used(worker)} of ${worker.slots}`) },
        { title: "Memory", class: "number", cell: (worker) => format.bytes(worker.memory) },
        { title: "Labels", cell: labels },
        { title: "Jobs", class: "wide", cell: (worker) => jobLinks(worker.jobs) },
      ],
    }),
  ];
}

/** @param {import("../pages.js").Visit} visit */
export default function show({ root, signal }) {
  const body = h("div", { class: "stack" });
  fill(root, pageHeader("Workers", "A slot holds one parallel slice of a whole job."), body);
  live(body, { signal, load: () => api.get("workers", { signal }), render });
}

// Starts the console: signs the user in, and then shows the page that the address names.

import { frame } from "./frame.js";
import * as api from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { address, link } from "./lib/router.js";
import { identify, may } from "./lib/session.js";
import { SECTIONS } from "./pages.js";
import { empty, problemNotice } from "./ui/states.js";

const stylesheets = new Map();

function loadStylesheet(file) {
  const append = (resolve, reject) => {
    const href = new URL(file, import.meta.url);
    document.head.append(h("link", { rel: "stylesheet", href, onload: resolve, onerror: reject }));
  };
  if (!stylesheets.has(file)) stylesheets.set(file, new Promise(append));
  return stylesheets.get(file);
}

function load(section, segments) {
  return Promise.all([section.load(segments), ...(section.styles ?? []).map(loadStylesheet)]);
}

/** Loads the code of the other pages, one at a time, so that going to one waits only for its data. */
async function preload() {
  const [job] = await load(SECTIONS[0], ["any job"]);
  await job.preloadTabs();
  for (const section of SECTIONS) await load(section, []);
}

async function visit(root, signal) {
  const { segments: [name, ...segments], query } = address();
  const section = SECTIONS.find((section) => section.name === name && may(section.role ?? "viewer"));
  document.title = `${section?.title ?? "Not found"} · Freshet`;
  if (!section) {
    const back = h("a", { class: "button", href: link("jobs") }, "Go to the jobs");
    return fill(root, empty("No such page", "The address is wrong, or your role cannot see this page.", back));
  }
  const [page] = await load(section, segments).catch(() => {
    throw new api.Problem({ kind: "unavailable", message: "This page could not be loaded.", hint: "Reload it." });
  });
  if (!signal.aborted) await page.default({ root, segments, query, signal });
}

async function signIn(problem) {
  const { askForToken } = await import("./sign-in.js");
  await askForToken(problem);
}

if (api.token.get()) await identify().catch(signIn);
else await signIn();

// Reloading drops all that the pages hold, and comes back to the sign-in form.
api.events.addEventListener("refused", () => location.reload(), { once: true });

const { main, markSection } = frame();
let leaving = new AbortController();

function show() {
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const root = h("div", { class: "page" });
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  fill(main, root);
  markSection(address().segments[0]);
  visit(root, signal).catch((error) => {
    if (signal.aborted) return;
    fill(root, problemNotice(error));
    if (!(error instanceof api.Problem)) reportError(error);
  });
}

addEventListener("hashchange", () => {
  show();
  scrollTo(0, 0);
  main.focus({ preventScroll: true });
});
show();
// A page that fails to load says so when it is opened.
setTimeout(() => preload().catch(() => {}), 400);

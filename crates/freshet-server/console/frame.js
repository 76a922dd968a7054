// What surrounds every page: the navigation, the user, the theme, and word of a lost connection.

import * as api from "./lib/api.js";
import { fill, h, patch } from "./lib/dom.js";
import { capital } from "./lib/format.js";
import { link } from "./lib/router.js";
import { caller, may } from "./lib/session.js";
import { setTheme, theme } from "./lib/theme.js";
import { SECTIONS } from "./pages.js";
import { icon } from "./ui/icons.js";

function themeSwitch() {
  const choice = (name) =>
    h("label", { title: `${capital(name)} theme` },
      h("input", {
        type: "radio", name: "theme", "aria-label": `${capital(name)} theme`, checked: name === theme(),
        onchange: () => setTheme(name),
      }),
      icon(name));
  return h("div", { class: "segmented", role: "radiogroup", "aria-label": "Theme" },
    ["system", "light", "dark"].map(choice));
}

function account() {
  const signOut = () => {
    api.token.clear();
    location.reload();
  };
  return h("div", { class: "account" },
    h("div", null,
      h("div", { class: "clip", title: caller.name }, caller.name),
      h("div", { class: "muted small clip" }, capital(caller.role), caller.team && ` · ${caller.team}`)),
    h("button", { class: "button quiet", "aria-label": "Sign out", title: "Sign out", onclick: signOut }, icon("leave")));
}

function connectionBanner() {
  const banner = h("div", { class: "banner", role: "status" });
  api.events.addEventListener("connection", ({ detail: problem }) => {
    const detail = problem && [capital(problem.message).replace(/\.?$/, ". "), "What you see may be out of date."];
    patch(banner, problem && h("p", null, icon("warning"), h("span", null, detail)));
  });
  return banner;
}

/** Fills the document. Pages go in `main`. */
export function frame() {
  const main = h("main", { tabindex: -1 });
  const sections = SECTIONS.filter((section) => may(section.role ?? "viewer"));
  const links = sections.map((section) => h("a", { href: link(section.name) }, icon(section.icon), section.title));
  fill(document.body,
    h("button", { class: "button skip", onclick: () => main.focus() }, "Skip to the page"),
    h("div", { class: "frame" },
      h("header", { class: "sidebar" },
        h("div", { class: "brand" }, h("img", { src: "console/logo.svg", alt: "" }), "Freshet"),
        h("nav", { "aria-label": "Sections" }, links),
        themeSwitch(),
        account()),
      h("div", { class: "content" }, connectionBanner(), main)),
    h("div", { class: "toasts", role: "status" }));
  const markSection = (name) => links.forEach((a, i) => (a.ariaCurrent = sections[i].name === name ? "page" : null));
  return { main, markSection };
}

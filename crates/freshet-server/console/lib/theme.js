// Light or dark: as the system has it, unless the user has chosen.

const KEY = "freshet.theme";

/** @returns {"system" | "light" | "dark"} */
export function theme() {
  return localStorage.getItem(KEY) ?? "system";
}

export function setTheme(name) {
  localStorage.setItem(KEY, name);
  document.documentElement.dataset.theme = name;
}

document.documentElement.dataset.theme = theme();

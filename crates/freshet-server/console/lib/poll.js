// Repeats work while its page is open and its browser tab is in view.

/**
 * Runs `work` now, and again `everyMs` after each run ends. Runs never overlap.
 * @param {() => Promise<void>} work
 * @param {{signal: AbortSignal, everyMs?: number}} options With `Infinity`, it runs again only when asked.
 * @returns {() => void} Asks for a run now.
 */
export function poll(work, { signal, everyMs = 2000 }) {
  let timer;
  let running = false;
  let asked = false;

  async function run() {
    clearTimeout(timer);
    asked = running;
    if (running || signal.aborted) return;
    running = true;
    try {
      await work();
    } catch (error) {
      if (!signal.aborted) reportError(error);
    }
    running = false;
    if (asked) run();
    else if (everyMs < Infinity) timer = setTimeout(runIfSeen, everyMs);
  }

  function runIfSeen() {
    if (!document.hidden) run();
  }

  if (everyMs < Infinity) document.addEventListener("visibilitychange", runIfSeen, { signal });
  run();
  return run;
}

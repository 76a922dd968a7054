// Turns sampled call stacks into what a flame graph and a table of functions need.

/**
 * A function, as called by its parent. `start` is where it begins among all samples, from the left.
 * @typedef {{name: string, samples: number, start: number, depth: number, parent?: Frame, children: Frame[]}} Frame
 */

/** @param {{frames: string[], samples: number}[]} stacks @returns {Frame} */
export function callTree(stacks) {
  function grow(name, stacks, start, depth, parent) {
    const frame = { name, start, depth, parent, samples: total(stacks), children: [] };
    const calls = Map.groupBy(stacks.filter((stack) => stack.frames.length > depth), (stack) => stack.frames[depth]);
    for (const [name, below] of [...calls].sort(([, a], [, b]) => total(b) - total(a))) {
      frame.children.push(grow(name, below, start, depth + 1, frame));
      start += total(below);
    }
    return frame;
  }
  return grow("all", stacks, 0, 0);
}

export function total(stacks) {
  return stacks.reduce((sum, stack) => sum + stack.samples, 0);
}

/** The functions in which most samples ended, with those and all the samples that passed through them. */
export function hottest(stacks, count) {
  return [...Map.groupBy(stacks, (stack) => stack.frames.at(-1))]
    .map(([name, ending]) => ({ name, own: total(ending) }))
    .sort((a, b) => b.own - a.own)
    .slice(0, count)
    .map((row) => ({ ...row, all: total(stacks.filter((stack) => stack.frames.includes(row.name))) }));
}

// Folds a query's changes into the table that they describe. A row that is updated keeps its place.

export class Folded {
  /** Each row's values, by a number that lasts through its updates. @type {Map<number, (string | null)[]>} */
  rows = new Map();
  #numbers = new Map();
  #next = 0;
  /** The row whose old half has come, and whose new half comes next. */
  #updated;
  #key;

  /** @param {number[]} key The columns by which a row replaces another, if any. */
  constructor(key) {
    this.#key = key;
  }

  /** @param {(string | null)[]} change `+I`, `-U`, `+U` or `-D`, and the values. */
  apply([kind, ...values]) {
    const isKeyed = this.#key.length > 0;
    const identity = JSON.stringify(isKeyed ? this.#key.map((column) => values[column]) : values);
    const equals = this.#numbers.get(identity) ?? [];
    const old = kind[0] === "-" || isKeyed ? equals.pop() : undefined;
    const number = kind[0] === "+" ? this.#updated ?? old ?? this.#next++ : undefined;
    if (this.#updated !== number) this.rows.delete(this.#updated);
    this.#updated = kind === "-U" ? old : undefined;
    if (kind !== "-U" && old !== number) this.rows.delete(old);
    if (number !== undefined) {
      this.rows.set(number, values);
      equals.push(number);
    }
    if (equals.length > 0) this.#numbers.set(identity, equals);
    else this.#numbers.delete(identity);
  }
}

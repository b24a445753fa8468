// JSON that keeps every digit of a number, such as a 64-bit id or an amount of money.
// The browser's own parser does the work: such a number passes through it as a marked string.

const MARK = crypto.randomUUID();
const MARKED = new RegExp(`"${MARK}([^"]+)"`, "g");
const TOKENS = /\\.|"|(?<=^|[\s,:[])-?\d[\d.eE+-]*/g;

/** A number that JavaScript would write differently. */
class Digits extends Number {
  #text;

  constructor(text) {
    super(text);
    this.#text = text;
  }

  toJSON() {
    return MARK + this.#text;
  }
}

export function parse(text) {
  // First as it is, so that an error names the true position.
  const plain = JSON.parse(text);
  let isInString = false;
  const marked = text.replace(TOKENS, (token) => {
    if (token === '"') isInString = !isInString;
    const isExact = isInString || token === '"' || String(Number(token)) === token;
    return isExact ? token : `"${MARK}${token}"`;
  });
  if (marked.length === text.length) return plain;
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK)
      ? new Digits(value.slice(MARK.length))
      : value,
  );
}

export const stringify = (value, indent) =>
  JSON.stringify(value, null, indent)?.replace(MARKED, "$1");

export const pretty = (value) => stringify(value, 2);

export const asText = (value) => (typeof value === "string" ? value : stringify(value));

export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/** The value of `text`, or `undefined` if it is not JSON. */
export function tryParse(text) {
  try {
    return parse(text);
  } catch {
    return undefined;
  }
}

/** The JSON Schema type of a value, with integers as "number". */
export function typeOf(value) {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  return value instanceof Digits ? "number" : typeof value;
}

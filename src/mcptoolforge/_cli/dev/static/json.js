// JSON that keeps every digit of a number, such as a 64-bit id or an amount of money, and the
// order of keys. The browser's own parser does the work: such a number passes through it as a
// marked string, and so does a key of digits, which JavaScript would move to the front.

const MARK = crypto.randomUUID();
const MARKED = new RegExp(`"${MARK}([^"]+)"`, "g");
const TOKENS = /\\.|"(?:\d|\\u003\d)+"(?=\s*:)|"|(?<=^|[\s,:[])-?\d[\d.eE+-]*/g;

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
  // The text is first parsed unchanged, so that an error names the true position.
  const plain = JSON.parse(text);
  let isInString = false;
  const marked = text.replace(TOKENS, (token) => {
    if (token === '"') isInString = !isInString;
    else if (token.startsWith('"')) return `"${MARK}${token.slice(1)}`;
    const isExact = isInString || token === '"' || String(Number(token)) === token;
    return isExact ? token : `"${MARK}${token}"`;
  });
  if (marked.length === text.length) return plain;
  return JSON.parse(marked, (_, value) => unmarked(value));
}

const isMarked = (value) => typeof value === "string" && value.startsWith(MARK);

function unmarked(value) {
  if (isMarked(value)) return new Digits(value.slice(MARK.length));
  if (typeOf(value) !== "object" || !Object.keys(value).some(isMarked)) return value;
  return inOrder(Object.entries(value).map(([key, each]) => [key.replace(MARK, ""), each]));
}

/** An object whose keys stay in the order of `entries`, even if they are digits. */
function inOrder(entries) {
  const keys = [...new Map(entries).keys()];
  return new Proxy(Object.freeze(Object.fromEntries(entries)), { ownKeys: () => keys });
}

/** A copy of `object` with one field changed, or left out if `value` is undefined. */
export function withField(object, name, value) {
  const fields = new Map(Object.entries(object)).set(name, value);
  if (value === undefined) fields.delete(name);
  return inOrder([...fields]);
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

// JSON that keeps every digit of a long integer, such as a 64-bit id.

export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context
      ? JSON.rawJSON(context.source)
      : value,
  );

export const pretty = (value) => JSON.stringify(value, null, 2);

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

/** The JSON Schema type of a value, with integers as "number". */
export function typeOf(value) {
  if (value === null) return "null";
  if (Array.isArray(value)) return "array";
  return JSON.isRawJSON?.(value) ? "number" : typeof value;
}

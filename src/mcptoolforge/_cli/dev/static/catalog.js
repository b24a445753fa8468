// The server's tools, resources and prompts as items of one shape, and the list of them.

import { badge, empty, h } from "./dom.js";
import { asText } from "./json.js";

const VARIABLES = /\{([+#./;?&]?)([^{}]+)\}/g;

/** An item has a schema for its form, and makes a request from what was filled in. */
export function items(server) {
  return [
    ...server.tools.map((tool) => ({
      ...describe("Tools", tool.name, tool),
      schema: tool.inputSchema,
      verb: "Run",
      request: (values) => ["tools/call", { name: tool.name, arguments: values }],
    })),
    ...server.resources.map((resource) => ({
      ...describe("Resources", resource.uri, resource),
      verb: "Read",
      request: () => ["resources/read", { uri: resource.uri }],
    })),
    ...server.resourceTemplates.map((template) => ({
      ...describe("Resources", template.uriTemplate, template),
      schema: strings(variables(template.uriTemplate)),
      verb: "Read",
      request: (values) => ["resources/read", { uri: expand(template.uriTemplate, values) }],
    })),
    ...server.prompts.map((prompt) => ({
      ...describe("Prompts", prompt.name, prompt),
      schema: prompt.arguments?.length ? strings(prompt.arguments) : undefined,
      verb: "Get",
      request: (values) => ["prompts/get", { name: prompt.name, arguments: values }],
    })),
  ];
}

const describe = (section, name, listed) => ({
  section,
  name,
  listed,
  key: `${section.toLowerCase()}/${encodeURIComponent(name)}`,
});

const strings = (parameters) => ({
  type: "object",
  properties: Object.fromEntries(
    parameters.map(({ name, description }) => [name, { type: "string", description }]),
  ),
  required: parameters.filter((each) => each.required).map((each) => each.name),
});

const isQuery = (operator) => operator === "?" || operator === "&";

const variables = (template) =>
  [...template.matchAll(VARIABLES)].flatMap(([, operator, names]) =>
    names.split(",").map((name) => ({ name: name.replace("*", ""), required: !isQuery(operator) })),
  );

/** RFC 6570, for string values. `{+name}` and `{name*}` keep their slashes. */
function expand(template, values) {
  return template.replace(VARIABLES, (_, operator, names) => {
    const parts = names.split(",").flatMap((written) => {
      const name = written.replace("*", "");
      if (!Object.hasOwn(values, name)) return [];
      let value = encodeURIComponent(asText(values[name]));
      if (operator === "+" || written.endsWith("*")) value = value.replaceAll("%2F", "/");
      return isQuery(operator) || operator === ";" ? `${name}=${value}` : value;
    });
    const separator = isQuery(operator) ? "&" : "./;".includes(operator) && operator;
    return parts.length ? operator.replace("+", "") + parts.join(separator || ",") : "";
  });
}

export const categoryBadge = ({ category }) => (category ? badge(category, category) : null);

export const isAppOnly = ({ _meta }) => _meta?.ui?.visibility?.includes("model") === false;

/** Enter opens the first match, so a name counts for more than a description. */
function rank(name, query) {
  const [lowerName, lowerQuery] = [name.toLowerCase(), query.toLowerCase()];
  const bestFirst = [
    name === query,
    lowerName === lowerQuery,
    lowerName.startsWith(lowerQuery),
    lowerQuery.split(/\s+/).every((word) => lowerName.includes(word)),
    true,
  ];
  return bestFirst.indexOf(true);
}

export function catalogLinks(all, query) {
  const words = query.toLowerCase().split(/\s+/);
  const found = all.filter(({ name, listed }) => {
    const text = [name, listed.name, listed.title, listed.description, listed.category].join(" ");
    return words.every((word) => text.toLowerCase().includes(word));
  });
  if (all.length && !found.length) return empty("Nothing matches.");
  found.sort((one, other) => rank(one.name, query.trim()) - rank(other.name, query.trim()));
  return [...Map.groupBy(found, (item) => item.section)].map(([section, members]) => [
    h("h2", {}, section),
    members.map(({ key, name, listed }) =>
      h(
        "a",
        { href: `#${key}`, title: name },
        h("span.code", {}, name),
        isAppOnly(listed) && badge("app"),
        categoryBadge(listed),
      ),
    ),
  ]);
}

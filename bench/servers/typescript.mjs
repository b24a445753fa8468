// The workload on the official TypeScript SDK, over stdio. Node has no threads for sync tools.
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import * as z from "zod";

const Row = z.object({ id: z.int(), customer: z.string(), total: z.number(), paid: z.boolean() });
const ROWS = Array.from({ length: 100 }, (_, n) => ({
  id: n, customer: `customer-${n}`, total: n * 1.25, paid: n % 2 === 0,
}));
const text = (value) => ({ content: [{ type: "text", text: value }] });
const both = (value) => ({ ...text(JSON.stringify(value)), structuredContent: { value } });

serveStdio(() => {
  const server = new McpServer({ name: "bench", version: "1" });
  const add = (name, input, output, run) =>
    server.registerTool(name, {
      description: name,
      inputSchema: z.object(input),
      outputSchema: output && z.object({ value: output }),
    }, run);
  for (const name of ["add", "add_sync"]) {
    add(name, { a: z.int(), b: z.int() }, z.int(), ({ a, b }) => both(a + b));
  }
  add("rows", { count: z.int() }, z.array(Row), ({ count }) => both(ROWS.slice(0, count)));
  add("echo", { text: z.string() }, undefined, (given) => text(given.text));
  for (let number = 0; number < 16; number++) {
    add(`search_${number}`, {
      query: z.string(),
      limit: z.int().default(10),
      order: z.enum(["newest", "oldest"]).default("newest"),
      tags: z.array(z.string()).optional(),
    }, undefined, ({ query }) => text(query));
  }
  return server;
});

// node client.mjs URL MODE FILE BACK: the official TypeScript client. client.py says what it does.
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline/promises";

const { Client, StreamableHTTPClientTransport, UnauthorizedError } = createRequire(
  `${process.cwd()}/`,
)("@modelcontextprotocol/client");

const [url, mode, file, back] = process.argv.slice(2);
const kept = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : {};
const keep = (name) => (value) => {
  kept[name] = value;
  writeFileSync(file, JSON.stringify(kept));
};
const authProvider = {
  redirectUrl: back,
  clientMetadata: { client_name: "TypeScript", redirect_uris: [back] },
  clientInformation: () => kept.client,
  saveClientInformation: keep("client"),
  tokens: () => kept.tokens,
  saveTokens: keep("tokens"),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: keep("verifier"),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: keep("discovery"),
  invalidateCredentials: () => keep("tokens")(undefined),
  redirectToAuthorization: (address) => console.log(JSON.stringify({ open: address.href })),
};

async function call(transport) {
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
  await client.connect(transport);
  const results = [];
  for (const name of ["whoami", "whoami"]) results.push(await client.callTool({ name }));
  const texts = results.map((result) => result.content[0].text);
  console.log(JSON.stringify({ texts, revision: client.getNegotiatedProtocolVersion() }));
  await client.close();
}

const newTransport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
const first = newTransport();
try {
  await call(first);
} catch (error) {
  if (!(error instanceof UnauthorizedError)) throw error;
  const lines = createInterface({ input: process.stdin });
  await first.finishAuth(new URL(await lines.question("")).searchParams);
  lines.close();
  await call(newTransport());
}

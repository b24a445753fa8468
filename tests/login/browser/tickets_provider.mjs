// node tickets_provider.mjs PORT RESOURCE: an upstream's authorization server. Clients register
// there, tokens last a few seconds, and a refresh token that is used twice ends the whole grant.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const installed = createRequire(`${process.cwd()}/`).resolve("oidc-provider");
const { default: Provider } = await import(pathToFileURL(installed));

const [port, resource] = process.argv.slice(2);
const provider = new Provider(`http://127.0.0.1:${port}`, {
  scopes: ["openid", "offline_access", "tickets"],
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: () => ({
        scope: "tickets",
        audience: resource,
        accessTokenTTL: 6,
        accessTokenFormat: "jwt",
      }),
    },
  },
  // A browser sends one host's cookies to all of its ports, and the login's provider has the usual names.
  cookies: {
    keys: ["only for tests"],
    names: { session: "tickets_session", interaction: "tickets_step", resume: "tickets_resume" },
  },
  rotateRefreshToken: true,
  findAccount: (context, name) => ({ accountId: name, claims: () => ({ sub: name }) }),
});

const counts = { renewed: 0, refused: 0, withheld: 0, revoked: 0 };
let withholdsNext = false;
provider.use(async (context, next) => {
  if (context.path === "/counts") return (context.body = counts);
  if (context.path === "/withhold") return (context.body = withholdsNext = true);
  await next();
  if (context.oidc?.route === "revocation" && context.status === 200) counts.revoked += 1;
  if (context.oidc?.params?.grant_type !== "refresh_token") return;
  counts[context.status === 200 ? "renewed" : "refused"] += 1;
  if (withholdsNext) {
    // The refresh token is now spent, and its successor never arrives.
    withholdsNext = false;
    counts.withheld += 1;
    await new Promise((resolve) => context.req.socket.on("close", resolve));
  }
});
provider.listen(Number(port), "127.0.0.1", () => console.log("listening"));

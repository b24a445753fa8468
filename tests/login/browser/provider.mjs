// node provider.mjs PORT CALLBACK_URL: an OpenID Connect provider that lets no client register.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const installed = createRequire(`${process.cwd()}/`).resolve("oidc-provider");
const { default: Provider } = await import(pathToFileURL(installed));

const [port, callback] = process.argv.slice(2);
const removed = new Set();
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [
    {
      client_id: "office",
      client_secret: "a secret: with+signs",
      redirect_uris: [callback],
      grant_types: ["authorization_code", "refresh_token"],
    },
  ],
  features: { registration: { enabled: false } },
  claims: { openid: ["sub"], email: ["email", "email_verified"], groups: ["groups"] },
  cookies: { keys: ["only for tests"] },
  rotateRefreshToken: true,
  findAccount(context, name) {
    if (removed.has(name)) return undefined;
    const email = `${name}@${name === "stranger" ? "other.test" : "example.com"}`;
    const claims = { sub: name, email, email_verified: true, groups: ["Finance"] };
    return { accountId: name, claims: () => claims };
  },
});
provider.use(async (context, next) => {
  if (context.path !== "/remove") return next();
  removed.add(context.query.name);
  context.body = "removed";
});
provider.listen(Number(port), "127.0.0.1", () => console.log("listening"));

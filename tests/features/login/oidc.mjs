// oidc-provider on loopback, with its own login pages. Arguments: the node_modules that has it, its port, the site's URL.
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [modules, port, site] = process.argv.slice(2);
const entry = createRequire(`${modules}/`).resolve("oidc-provider");
const { default: Provider } = await import(pathToFileURL(entry));

const provider = new Provider(`http://localhost:${port}`, {
  clients: [
    {
      client_id: "shop",
      client_secret: "a secret: with + signs",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: [`${site}/auth/callback`],
      post_logout_redirect_uris: [`${site}/`],
      backchannel_logout_uri: `${site}/auth/backchannel-logout`,
      backchannel_logout_session_required: true,
    },
  ],
  features: { revocation: { enabled: true }, backchannelLogout: { enabled: true } },
  pkce: { required: () => true },
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  ttl: { AccessToken: 2 },
  // By default it calls no loopback address, and the gateway under test has one.
  fetch: (url, { dispatcher, ...options }) => fetch(url, options),
});
for (const event of ["grant.success", "grant.error", "backchannel.success", "backchannel.error"]) {
  provider.on(event, (context) => console.log(event, context.oidc.params?.grant_type ?? ""));
}
provider.use(async (context, next) => {
  await next();
  // Revoking either token takes both, but it has an event only for when the refresh token comes first.
  const { route, entities } = context.oidc ?? {};
  if (route === "revocation" && context.status === 200 && (entities.RefreshToken || entities.AccessToken))
    console.log("tokens.revoked");
  // Its pages would load a font from the internet.
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/g, "");
});
provider.listen(port, "127.0.0.1", () => console.log("listening"));

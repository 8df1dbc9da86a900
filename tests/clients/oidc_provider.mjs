// A certified OpenID provider: client credentials for two systems, and a sign-in for people.
import Provider from "oidc-provider";

const [port, redirectUri] = process.argv.slice(2);
const system = (id) => ({
  client_id: id,
  client_secret: "secret",
  grant_types: ["client_credentials"],
  redirect_uris: [],
  response_types: [],
});
const dashboard = { client_id: "dashboard", client_secret: "secret", redirect_uris: [redirectUri] };

new Provider(`http://127.0.0.1:${port}`, {
  clients: [system("billing-app"), system("stranger-app"), ...(redirectUri ? [dashboard] : [])],
  pkce: { required: () => true },
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: (_, audience) => ({ audience, scope: "", accessTokenFormat: "jwt" }),
    },
  },
}).listen(Number(port), "127.0.0.1", () => console.log("provider ready"));

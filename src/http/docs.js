// @ts-check
/** @type {(options: object) => { preauthorizeApiKey(scheme: string, token: string): void }} */
const swaggerUi = Reflect.get(window, "SwaggerUIBundle");
const signIn = /** @type {HTMLFormElement} */ (document.getElementById("sign-in"));
const tokenField = /** @type {HTMLInputElement} */ (document.getElementById("token"));
const problem = /** @type {HTMLElement} */ (document.getElementById("problem"));

/** @param {string} token */
async function showApi(token) {
  const response = await fetch("openapi.json", { headers: token ? { authorization: `Bearer ${token}` } : {} });
  const spec = await response.json();
  signIn.hidden = response.ok;
  if (!response.ok) {
    problem.textContent = token ? spec.error : "";
    return;
  }
  const ui = swaggerUi({
    spec,
    dom_id: "#api",
    validatorUrl: null,
    onComplete: () => token && ui.preauthorizeApiKey("bearer", token),
  });
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  showApi(tokenField.value.trim());
});
showApi("");

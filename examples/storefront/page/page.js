// The page holds no token: the browser sends the login's cookie by itself.
const find = (selector) => document.querySelector(selector);

// `errors` in web.yaml gives every error of /api one shape: {code, message}.
async function api(path, options) {
  const response = await fetch(`/api${path}`, options);
  if (response.status === 401) show(null);
  const body = await response.json();
  if (!response.ok) throw body;
  return body;
}

function show(user) {
  find("#guest").hidden = Boolean(user);
  find("#account").hidden = !user;
  find("#name").textContent = user?.name ?? "";
}

function onSubmit(form, send) {
  const output = form.querySelector("output");
  const button = form.querySelector("button");
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    button.disabled = true;
    output.value = "";
    delete output.dataset.code;
    try {
      output.value = await send(new FormData(form));
    } catch (error) {
      output.dataset.code = error.code ?? "no_answer";
      output.value = error.code === "card_declined" ? `${error.message} Try another.` : error.message;
    }
    button.disabled = false;
  });
}

onSubmit(find("#photo"), async (body) => {
  const photo = await api(`/orders/${find("#order").value}/photo`, { method: "POST", body });
  return `We got ${photo.name}, ${photo.size} bytes.`;
});

// The key stays until the outcome is known, so paying again after a lost answer charges once.
let key = crypto.randomUUID();
onSubmit(find("#checkout"), async (form) => {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": key };
  const order = await api("/checkout", { method: "POST", headers, body: JSON.stringify({ card: form.get("card") }) })
    .catch((error) => {
      if (error.code === "card_declined") key = crypto.randomUUID();
      throw error;
    });
  key = crypto.randomUUID();
  return `Order ${order.id} is paid: $${order.total}.`;
});

try {
  const user = await fetch("/auth/user");
  show(user.ok ? await user.json() : null);
  for (const order of user.ok ? await api("/orders") : []) {
    const item = document.createElement("li");
    item.textContent = `Order ${order.id}: ${order.products.join(", ")}`;
    find("#orders").append(item);
    find("#order").add(new Option(order.id));
  }
} catch (error) {
  find("#problem").textContent = error.message;
}

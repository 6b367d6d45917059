// The benchmark's compositions, written by hand for Node. Arguments: its port, the upstream's URL, the public key's file.
const { readFileSync } = require("node:fs");
const { gzipSync } = require("node:zlib");
const { createVerifier } = require("fast-jwt");
const { Pool } = require("undici");

const [port, upstream, keyFile] = process.argv.slice(2);
const app = require("fastify")({ logger: false });
const pool = new Pool(upstream, { connections: 256 });
const verify = createVerifier({
  key: readFileSync(keyFile, "utf8"),
  algorithms: ["RS256"],
  allowedIss: "https://id.test",
  allowedAud: "shop",
  cache: true,
});

async function get(path) {
  const { statusCode, body } = await pool.request({ method: "GET", path });
  if (statusCode === 200) return body.json();
  await body.dump();
  throw new Error(`${path} gave ${statusCode}`);
}

app.get("/composed/:cep/:id", async ({ params: { cep, id } }) => {
  const parts = await Promise.all([get(`/restaurants/${id}`), get(`/distances/${cep}/${id}`)]);
  return Object.assign(parts[0], parts[1]);
});

app.get("/merged/:kb", async ({ params: { kb } }) => {
  const parts = await Promise.all([get(`/parts/orders-${kb}`), get(`/parts/products-${kb}`)]);
  return Object.assign(parts[0], parts[1]);
});

app.get("/picked", async () => {
  const [orders, products] = await Promise.all([get("/parts/orders"), get("/parts/products")]);
  const pick = ({ id, name, price }) => ({ id, name, price });
  return { orders: orders.map(pick), products: products.map(pick) };
});

app.get("/page/:kb", async ({ params: { kb }, headers }, reply) => {
  let claims;
  try {
    claims = verify(headers.authorization.slice("Bearer ".length));
  } catch {
    return reply.code(401).send();
  }
  const [restaurant, { products }, { orders }] = await Promise.all([
    get("/restaurants/1"),
    get(`/parts/products-${kb}`),
    get(`/parts/orders-${kb}`),
  ]);
  const page = JSON.stringify({
    user: claims.sub,
    restaurant,
    menu: products
      .filter((each) => each.available)
      .sort((one, other) => one.price - other.price)
      .map(({ id, name, price, seller }) => ({ id, name, price, city: seller.city })),
    large_orders: orders.filter((each) => each.price > 25).map(({ id, name, price }) => ({ id, name, price })),
    open_orders: orders.filter((each) => each.available).length,
  });
  reply.type("application/json").header("vary", "Accept-Encoding");
  if (!headers["accept-encoding"]?.includes("gzip")) return page;
  // On one core, this is faster than compressing in the thread pool.
  return reply.header("content-encoding", "gzip").send(gzipSync(page, { level: 4 }));
});

app.listen({ host: "127.0.0.1", port: Number(port) });

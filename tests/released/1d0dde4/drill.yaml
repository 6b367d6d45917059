# The configuration of drill.json. answers.json supplies every call, so no service is needed.
version: 1
upstreams:
  users: {urls: http://127.0.0.1:8001, timeout: 1s}
  orders: {urls: http://127.0.0.1:8002, timeout: 300ms, retry: {attempts: 2}}
routes:
  - path: /profile/{id:int}
    compose:
      user: {upstream: users, path: "/users/{{ path.id }}"}
      orders: {upstream: orders, path: "/orders?user={{ path.id }}", into: orders, stale: 1h, fallback: []}
  - path: /orders
    methods: POST
    compose:
      order: {upstream: orders, method: POST, path: /orders, body: "{{ body }}"}
    status: 201

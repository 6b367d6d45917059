# The routes that wrote writes.db and writes.redis.json. Whoever serves them adds `version`, `listen` and the store.
admin: {listen: 127.0.0.1:0}
access_log: false
upstreams:
  bank: {urls: "${BANK_URL}", timeout: 1m, breaker: false}
defaults:
  route:
    idempotency: {ttl: 25000d}
routes:
  - path: /guarded/charges
    methods: POST
    auth: &auth
      secret: a secret of at least thirty-two bytes
      issuer: https://id.test
      api_keys: {file: keys.yaml}
    proxy: {upstream: bank}
  - path: /guarded/orders/{id}/pay
    methods: POST
    auth: *auth
    compose: &pay
      charge: {upstream: bank, method: POST, path: "/orders/{{ path.id }}/charges", body: "{{ body }}"}
    status: 201
  - path: /open/charges
    methods: POST
    proxy: {upstream: bank}
  - path: /open/orders/{id}/pay
    methods: POST
    compose: *pay
    status: 201

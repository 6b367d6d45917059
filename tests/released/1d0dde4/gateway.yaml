# Every key of this release. It is checked and never run. The test writes the PEM files.
version: 1
include: included.yaml
listen: 127.0.0.1:9999
tls: {cert: cert.pem, key: key.pem}
admin: {listen: 127.0.0.1:9990, token: "${RELEASED_TOKEN:-sixteen-characters}", slow_request: 1s}
cors:
  origins: [https://app.test, "https://*.app.test"]
  methods: [GET, POST]
  headers: [Authorization]
  expose: [ETag]
  credentials: true
  max_age: 1h
compress: {min_size: 2KiB}
limits:
  queue_delay: 100ms
  response: 8MiB
  buffers: 64MiB
  worker_timeout: 20s
  url: 4KiB
  headers: 16KiB
  body: 1GB
  header_timeout: 5s
  body_idle: 30s
  keep_alive: 2m
  connections: 500
  websocket_message: 512KiB
  part: 1MiB
  stale: 8MiB
  cache: 16MiB
  drain_delay: 1.5s
  drain: 10s
trusted_proxies: [10.0.0.0/8, 127.0.0.1]
redis: redis://127.0.0.1:6379/0
store: state/writes.db
tracing: false
access_log: false
openapi: true
server_timing: true

defaults:
  upstream: {idle_timeout: 2m}
  route: {priority: normal}
steps:
  stock: {upstream: partner, path: /stock, into: stock}

upstreams:
  shop:
    urls: [{url: "https://127.0.0.1:8001/base", weight: 2}, "https://127.0.0.1:8002"]
    timeout: 1s
    connect_timeout: 250ms
    idle_timeout: 1m
    breaker:
      min_calls: 10
      failure_rate: 0.4
      window: 20s
      cooldown: 2s
      consecutive_failures: 8
      slow_call: 800ms
      slow_rate: 0.9
      failures: {timeout: 10, connect_failed: 3}
      statuses: [500, 503]
    bulkhead: {max_concurrent: 100, max_queue: 10, max_wait: 100ms, adaptive: true, min_concurrent: 10}
    retry:
      attempts: 2
      delay: 50ms
      multiplier: 3
      max_delay: 1s
      jitter: false
      statuses: [503]
      methods: [GET, PUT]
      replay_buffer: 512B
    hedge: {delay: 200ms, attempts: 3}
    budget: {ratio: 0.1, minimum: 5, window: 30s}
    balance: least_in_flight
    eject: {consecutive_failures: 3, cooldown: 10s}
    health: {path: /ping, interval: 10s, timeout: 2s, unhealthy_after: 3, healthy_after: 2, port: 8081, statuses: [200]}
    keep_alive: {idle: 2s, max_age: 5m}
    tls: {ca: cert.pem, cert: cert.pem, key: key.pem, server_name: localhost, verify: true}
  registered:
    urls: http://127.0.0.1:8761/eureka
    discovery: {type: eureka, interval: 30s, service: billing, prefer_ip: true}
    fault: {delay: 10ms, status: 503, rate: 0.1}
  spare:
    urls: http://localhost:8003
    discovery: dns
    transport: httpx
    http2: true
    breaker: false
    retry: true
    fault: {drop: true, rate: 0.01}
  partner:
    urls: [{url: "127.0.0.1:8005", default_scheme: https}]
    timeout: 2s
    headers: {X-Api-Key: "${RELEASED_KEY:-a key}"}
    oauth2:
      token_url: https://127.0.0.1:8004/token
      client_id: gateway
      client_secret: a secret
      scope: [read]
      params: {audience: partner}
      client_auth: post
    policies: [{python: "gateway.resilience:Timeout", with: {seconds: 9}}]
    samples: drill.json
    mirror: {upstream: mocked, rate: 0.5, methods: [GET], max_concurrent: 8, ignore: [at]}
  mocked: {urls: http://127.0.0.1:8006, openapi: openapi.yaml, mock: true}
  released: {split: {shop: 95, registered: 5}, sticky: "cookie:session"}

routes:
  - path: /shop/**
    host: "*.api.test"
    summary: The shop
    proxy:
      upstream: shop
      strip_prefix: true
      preserve_host: true
      rewrite_urls: false
      timeout: 2s
      request_headers: {set: {X-User: "{{ claims.sub }}"}, remove: Cookie}
      response_headers: {set: {X-Frame-Options: DENY}, remove: [Server]}
    fallback: {upstream: spare}
    auth:
      public_key: public.pem
      algorithms: [ES256]
      issuer: https://id.test
      audience: shop
      roles: [customer]
      roles_claim: realm_access.roles
      leeway: 10s
    rate_limit: {limit: 100, per: 1m, burst: 20, key: "claim:sub", name: shop}
    cache: {ttl: 1m, stale_if_error: 1d, per_user: true, ignore_headers: [User-Agent]}
  - path: /bills/{id:int}
    methods: GET
    proxy: {upstream: registered, rewrite: "/bill?id={{ path.id }}"}
    auth: {jwks_url: "https://127.0.0.1:8004/jwks.json"}
    fallback: {status: 203, headers: {X-Source: fallback}, body: {id: "{{ path.id }}"}}
  - path: /ping
    auth: {secret: a secret of at least thirty-two bytes}
    respond: {status: 200, headers: {Cache-Control: no-store}, body: pong}
  - path: /page/{user}
    methods: [POST]
    deadline: 5m
    forward_headers: [Authorization]
    compose:
      orders:
        upstream: shop
        path: /orders
        query: {user: "{{ path.user }}"}
        headers: {Accept-Language: en}
        timeout: 500ms
        into: false
        tolerate: [404]
        stale: 1h
        secondary: spare
        fallback: []
      products:
        upstream: shop
        path: /products
        each: "{{ steps.orders }}"
        concurrency: 2
        max_items: 40
        batch: {key: "{{ item.product }}", param: ids, match: sku, records: results, size: 20}
        join: product
        pick: {title: name}
        into: orders
      visit:
        upstream: registered
        method: POST
        path: /visits
        body: {user: "{{ path.user }}"}
        when: "{{ query.track }}"
        needs: orders
      greeting: {python: "steps:greet", timeout: 1s}
    response: {orders: "{{ steps.products }}", greeting: "{{ steps.greeting }}"}
    status: 201
    headers: {X-User: "{{ path.user }}"}
  - path: /released/**
    match: {headers: {X-Beta: "1"}, query: {beta: "1"}}
    priority: low
    policies: [{python: "gateway.resilience:Timeout", with: {seconds: 9}}]
    auth:
      jwks_url: https://127.0.0.1:8004/jwks.json
      issuer: https://id.test
      ca: cert.pem
      claims: {client_id: app}
      optional: true
      query: access_token
      cookie: token
    proxy: {upstream: released}
  - path: /report
    etag: true
    compose:
      lines:
        upstream: partner
        path: /lines
        pages: {next: "{{ response.body.next }}", param: cursor, items: "{{ response.body.lines }}", max: 3}
        cache: {ttl: 1m}
        fail_when: "{{ response.body.errors }}"
        into: lines
      rates: {upstream: partner, path: /rates, format: xml, wait: 200ms, fallback: {}, into: rates}
      stock: {use: stock}
  - path: /checkout
    methods: POST
    accept: no_undo
    body_limit: 64KiB
    idempotency: {ttl: 1d, required: true, max_response: 64KiB}
    auth:
      api_keys: {file: keys.yaml, header: X-Key}
      issuers:
        - issuer: https://id.test
          jwks_url: https://127.0.0.1:8004/jwks.json
          ca: cert.pem
          algorithms: [RS256]
          audience: shop
          claims: {client_id: app}
          roles_claim: scope
          leeway: 1s
        - {issuer: https://staff.test, public_key: public.pem, algorithms: [ES256]}
        - {issuer: https://jobs.test, secret: a secret of at least thirty-two bytes}
    request:
      body: {type: object, required: [cart], properties: {cart: {type: integer}}}
      query: {type: object, properties: {coupon: {type: string}}}
    require: [{that: "{{ claims.sub }}", status: 403, detail: Nobody is named.}]
    compose:
      order:
        upstream: partner
        method: POST
        path: /orders
        form: {cart: "{{ body.cart }}"}
        schema: {type: object, required: [id], properties: {id: {type: integer}}}
        undo:
          method: POST
          path: "/orders/{{ steps.order.id }}/cancel"
          query: {notify: "no"}
          headers: {X-Reason: failed}
          form: {reason: failed}
          timeout: 2s
          attempts: 3
          tolerate: [409]
      hold:
        upstream: partner
        method: POST
        path: /holds
        needs: order
        into: hold
        undo: {method: POST, path: /releases, body: {order: "{{ steps.order.id }}"}}
      note: {upstream: partner, method: POST, path: /notes, content: paid, needs: hold, into: false}
      mail: {upstream: partner, method: POST, path: /mails, needs: note, into: false}

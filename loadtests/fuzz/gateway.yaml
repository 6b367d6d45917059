# What the `exchanges` target goes through. Every limit has its default, and the upstream is a function.
version: 1
cors: {origins: ["https://*.*.corp.test"], credentials: true}
compress: true
trusted_proxies: 127.0.0.0/8
upstreams:
  up: {urls: "http://up/base", breaker: false}
routes:
  - path: /p/**
    cache: {ttl: 1ms}
    proxy: {upstream: up, strip_prefix: true}
  - path: /p/admin/{name}.json
    auth: &users {secret: ssssssssssssssssssssssssssssssss, issuer: i, audience: a, cookie: session}
    proxy: {upstream: up}
  - path: /m/{id:int}
    match: {headers: {X-Side: b}, query: {side: b}}
    rate_limit: {limit: 1000000, per: 1s, key: "header:X-Tenant"}
    respond: {}
  - path: /guarded
    methods: POST
    auth: *users
    require: [{that: "{{ body.owner == claims.sub }}"}]
    proxy: {upstream: up}
  - path: /typed
    methods: POST
    request:
      query:
        type: object
        properties: {n: {type: number}, tag: {type: array, items: {type: integer}}}
      body:
        type: object
        properties:
          email: {type: string, format: email}
          ids: {type: array, uniqueItems: true, items: {type: integer}}
          child: {$ref: "#"}
    proxy: {upstream: up}
  - path: /c/{id}
    methods: POST
    compose:
      a: {upstream: up, method: POST, path: "/{{ path.id }}", query: "{{ query }}", body: "{{ body }}"}
    response: {n: "{{ to_number(query.n || '0') }}", a: "{{ steps.a }}", sum: "{{ sum(body.ids || `[]`) }}"}
  - path: /pages
    etag: true
    compose:
      a: {upstream: up, path: /list, pages: {next: link, max: 2}, pick: [id], stale: 1ms, into: a}
  - path: /xml
    compose:
      a: {upstream: up, path: /, format: xml}

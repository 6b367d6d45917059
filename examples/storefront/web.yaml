# The backend of the web page in page/. `python web.py` starts it with all that it needs.
version: 1
listen: 127.0.0.1:${PORT:-9999}
login:
  issuer: ${PROVIDER_URL:-http://127.0.0.1:8001}
  client_id: storefront
  client_secret: ${LOGIN_SECRET:-example-secret}
  url: http://127.0.0.1:${PORT:-9999}

upstreams:                              # each is shop.py
  page: {urls: "${SHOP_URL:-http://127.0.0.1:8000}/page"}
  orders: {urls: "${SHOP_URL:-http://127.0.0.1:8000}", deduplicates: true}
  catalog: {urls: "${SHOP_URL:-http://127.0.0.1:8000}"}
  media: {urls: "${SHOP_URL:-http://127.0.0.1:8000}"}
  payments: {urls: "${SHOP_URL:-http://127.0.0.1:8000}", deduplicates: true}

defaults:
  route:
    auth: {login: true}
    errors:
      - when: "{{ error.step == 'charge' && error.status == 402 }}"
        status: 402
        body: {code: card_declined, message: The card was declined.}
      - body: {code: "{{ error.reason }}", message: "{{ error.detail }}"}

routes:
  - {path: /, methods: GET, auth: false, proxy: {upstream: page}}
  - {path: "/{file}", methods: GET, auth: false, proxy: {upstream: page}}

  - path: /api/orders
    compose:
      orders: {upstream: orders, path: /orders, query: {user: "{{ claims.sub }}"}}
      products:
        upstream: catalog
        path: /products
        each: "{{ steps.orders }}"
        batch: {key: "{{ item.product_ids }}", param: ids}
        join: products
    response: "{{ steps.products[].{id: id, products: products[].name} }}"

  - path: /api/orders/{id:int}/photo
    methods: POST
    request:
      files: {photo: {types: [image/png, image/jpeg], max_size: 5MiB}}
    compose:
      order:
        upstream: orders
        path: /orders/{{ path.id }}
        into: false
        require:
          - {that: "{{ to_string(steps.order.user) == claims.sub }}", detail: This is not your order.}
      photo:
        upstream: media
        method: POST
        path: /photos
        needs: order
        multipart: {file: "{{ files.photo }}"}
    status: 201

  - path: /api/checkout
    methods: POST
    idempotency: {required: true}
    request:
      body: {type: object, required: [card], properties: {card: {type: string}}}
    compose:
      order:
        upstream: orders
        method: POST
        path: /orders
        body: {user: "{{ claims.sub }}"}
        pick: [id, total]
        undo: {path: "/orders/{{ steps.order.id }}"}
      charge:
        upstream: payments
        method: POST
        path: /charges
        body: {order: "{{ steps.order.id }}", amount: "{{ steps.order.total }}", card: "{{ body.card }}"}
        into: false
        undo: {path: "/charges/{{ steps.charge.id }}"}
    status: 201

version: 1
x-request: &checkout {method: POST, path: /checkout/7, headers: {Idempotency-Key: k1}, body: {card: "4242"}}
x-orders: &orders
  - {method: POST, path: /orders, status: 201, body: {id: 101, total: 57.44}}
  - {method: DELETE, path: /orders/101, status: 204}
tests:
  - name: a checkout charges the order's total, once however often it is sent
    request: *checkout
    upstreams:
      orders: *orders
      payments: [{method: POST, path: /charges, status: 201, body: {id: 102}}]
    expect:
      status: 201
      body: {order: {id: 101}, payment: {id: 102}}
      calls:
        - {upstream: orders, method: POST, path: /orders, body: {user: 7}}
        - {upstream: payments, method: POST, path: /charges, body: {order: 101, amount: 57.44, card: "4242"}}
    then:
      - after: 10m
        expect: {status: 201, body: {payment: {id: 102}}, calls: []}

  - name: a declined card leaves no order
    request: *checkout
    upstreams:
      orders: *orders
      payments: [{method: POST, path: /charges, status: 402, body: {detail: Declined}}]
    expect:
      status: 402
      calls:
        - {upstream: orders, method: POST, path: /orders}
        - {upstream: payments, method: POST, path: /charges}
        - {upstream: orders, method: DELETE, path: /orders/101}

  - name: no order is left while payments is down
    request: *checkout
    upstreams:
      orders:
        - {method: POST, path: /orders, status: 201, body: {id: 101, total: 57.44}}
        - {method: DELETE, path: /orders/101, status: 204}
      payments: down
    expect:
      status: 502
      calls:
        - {upstream: orders, method: POST, path: /orders}
        - {upstream: orders, method: DELETE, path: /orders/101}

  - name: a checkout with no key writes nothing
    request: {method: POST, path: /checkout/7, body: {card: "4242"}}
    expect: {status: 400, calls: []}

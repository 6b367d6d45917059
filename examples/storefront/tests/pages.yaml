version: 1
x-page: &page
  users: [{path: /users/7, body: {id: 7, full_name: Ann Lee, email: ann@example.com, loyalty: {tier: gold}}}]
  orders: [{path: "/orders?user=7", body: [{id: 71, product_ids: [1, 2]}]}]
  catalog: [{path: "/products?ids=1,2", body: [{id: 1, name: Kettle}, {id: 2, name: Teapot}]}]
  suggestions: [{path: "/for/7?tier=gold", body: [Strainer]}]
x-cart: &cart
  carts:
    - {path: "/carts/7/lines?page=2", body: [{name: Green tea, price: 4.35, quantity: 3}]}
    - path: /carts/7/lines
      headers: {X-Total-Count: 2, Link: '</carts/7/lines?page=2>; rel="next"'}
      body: [{name: Kettle, price: 24.9, quantity: 1}]
  offers: [{method: POST, path: /graphql, body: {data: {offer: {code: TEATIME, discount: 5}}}}]
  carrier: [{method: POST, path: /quotes, sent: {items: 4}, body: {price: 4.5}}]
  bank:
    - path: /rates.xml
      headers: {Content-Type: application/xml}
      text: <rates><rate currency="EUR">0.92</rate><rate currency="GBP">0.79</rate></rates>
tests:
  - name: the page shows the customer's orders, and not the email address
    request: {path: /storefront/7}
    upstreams: *page
    expect:
      status: 200
      exact: true
      body:
        name: Ann Lee
        tier: gold
        orders: [{id: 71, product_ids: [1, 2], products: [{id: 1, name: Kettle}, {id: 2, name: Teapot}]}]
        recommendations: [Strainer]

  - name: slow suggestions do not hold the page up
    request: {path: /storefront/7}
    upstreams: {<<: *page, suggestions: slow}
    expect: {status: 200, within: 300ms, degraded: [recommendations], body: {recommendations: []}}

  - name: products outlast the catalog for an hour
    request: {path: /storefront/7}
    upstreams: *page
    then:
      - after: 59m
        upstreams: {catalog: down}
        expect: {status: 200, degraded: [products]}
      - after: 2m
        expect: {status: 502}

  - name: the cart adds up every page, and only the carrier gets a token
    request: {path: /cart/7, headers: {Authorization: Bearer of-the-customer}}
    upstreams: *cart
    expect:
      status: 200
      headers: {X-Total-Count: 2}
      body: {total: 37.45, euro_rate: 0.92}
      calls:
        - {upstream: carts, path: /carts/7/lines}
        - {upstream: carts, path: "/carts/7/lines?page=2"}
        - {upstream: offers, method: POST, path: /graphql, headers: {Authorization: null}, body: {variables: {user: 7}}}
        - {upstream: carrier, method: POST, path: /quotes, headers: {Authorization: Bearer oauth2-token-for-carrier}}
        - {upstream: bank, path: /rates.xml, headers: {Authorization: null, X-Forwarded-For: null}}

  - name: the cart needs neither an offer nor a rate
    request: {path: /cart/7}
    upstreams:
      <<: *cart
      offers: [{method: POST, path: /graphql, body: {errors: [{message: Try later}]}}]
      bank: down
    expect: {status: 200, degraded: [offer, euro], body: {total: 42.45, euro_rate: null}}

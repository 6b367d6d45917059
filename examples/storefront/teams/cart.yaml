version: 1
routes:
  - path: /cart/{user:int}
    compose:
      lines:                            # a list in pages
        upstream: carts
        path: /carts/{{ path.user }}/lines
        pages: {next: link, max: 5}
        pick: {name: name, quantity: quantity, amount: "price * quantity"}
      offer:                            # GraphQL
        upstream: offers
        method: POST
        path: /graphql
        safe: true
        body:
          query: "query ($user: Int!) { offer(user: $user) { code discount } }"
          variables: {user: "{{ path.user }}"}
        fail_when: "{{ response.body.errors }}"
        tolerate: 4xx
        pick: {code: data.offer.code, discount: data.offer.discount}
        fallback: {code: null, discount: 0}
      shipping:                         # a form, behind OAuth2
        upstream: carrier
        method: POST
        path: /quotes
        safe: true
        form: {items: "{{ sum(steps.lines[].quantity) }}"}
      euro:                             # XML, and the same for every client
        upstream: bank
        path: /rates.xml
        headers: {X-Forwarded-For: null}
        format: xml
        pick: {rate: "to_number(to_array(rates.rate)[?\"@currency\" == 'EUR'] | [0].\"#text\")"}
        cache: {ttl: 10m}
        stale: 24h
        fallback: {rate: null}
    headers: {X-Total-Count: '{{ responses.lines.headers."x-total-count" }}'}
    response:
      lines: "{{ steps.lines }}"
      offer: "{{ steps.offer }}"
      shipping: "{{ steps.shipping.price }}"
      total: "{{ round(sum(steps.lines[].amount) + steps.shipping.price - (steps.offer.discount || 0), 2) }}"
      euro_rate: "{{ steps.euro.rate }}"

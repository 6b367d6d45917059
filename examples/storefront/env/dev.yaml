# Every service is shop.py, started with `uvicorn shop:app`.
version: 1
upstreams:
  users: {urls: http://127.0.0.1:8000, timeout: 1s}
  orders: {urls: http://127.0.0.1:8000, timeout: 1s, deduplicates: true}
  catalog: {urls: http://127.0.0.1:8000, timeout: 1s}
  suggestions: {urls: http://127.0.0.1:8000, timeout: 300ms}
  carts: {urls: http://127.0.0.1:8000}
  offers: {urls: http://127.0.0.1:8000}
  bank: {urls: http://127.0.0.1:8000}
  carrier:
    urls: http://127.0.0.1:8000
    oauth2:
      token_url: http://127.0.0.1:8000/token
      client_id: storefront
      client_secret: ${CARRIER_SECRET:-example-secret}
  payments: {urls: http://127.0.0.1:8000, timeout: 2s, deduplicates: true}

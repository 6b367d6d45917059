# Each _URLS variable holds one URL, or several with commas between them. prod.env has sample values.
version: 1
upstreams:
  users: {urls: "${USERS_URLS}", timeout: 1s}
  orders: {urls: "${ORDERS_URLS}", timeout: 1s, deduplicates: true}
  catalog:                              # the canary's share goes to the stable side while its breaker is open
    split: {catalog_stable: 95, catalog_canary: 5}
    sticky: client
  catalog_stable: {urls: "${CATALOG_URLS}", timeout: 1s}
  catalog_canary: {urls: "${CATALOG_CANARY_URLS}", timeout: 1s, breaker: {consecutive_failures: 5}}
  suggestions: {urls: "${SUGGESTIONS_URLS}", timeout: 300ms}
  carts: {urls: "${CARTS_URLS}"}
  offers: {urls: "${OFFERS_URLS}"}
  bank: {urls: "${BANK_URLS}"}
  carrier:
    urls: ${CARRIER_URLS}
    oauth2:
      token_url: ${CARRIER_TOKEN_URL}
      client_id: storefront
      client_secret: ${CARRIER_SECRET}
  payments: {urls: "${PAYMENTS_URLS}", timeout: 2s, deduplicates: true}

version: 1
listen: 0.0.0.0:9999
admin:
  listen: 0.0.0.0:9990 # the kubelet probes the pod's address
  token: ${file:../secrets/admin-token}
redis: ${file:../secrets/redis-url}
store_key: ${file:../secrets/store-key}
limits: {drain_delay: 10s, drain: 20s}
# List your ingress's addresses, or every client will appear to have one of them:
# trusted_proxies: [10.0.8.0/24]

# Put your own upstreams and routes here.
upstreams:
  api:
    urls: ${API_URL:-http://api.default.svc:8080}
    headers: {X-Api-Key: "${file:../secrets/api-key}"}
routes:
  - {path: /**, proxy: {upstream: api}, idempotency: true}

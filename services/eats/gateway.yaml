# The gateway of Caelum Eats. To change it, work on a copy:
#
#   cp "$(eats config)" my-gateway.yaml
#   eats up --config my-gateway.yaml
version: 1
listen: 127.0.0.1:9999
admin: {listen: 127.0.0.1:9990}
redis: ${EATS_REDIS_URL:-false}
cors: {origins: ["*"]}
openapi: true
limits: {drain: 5s}

upstreams:
  # Hystrix's defaults, as in the course: give up on a call after 1 s, open the circuit when half of 20 or more calls
  # in 10 s have failed, and try one call again after 5 s.
  monolito:
    urls: ["${MONOLITO_URL:-http://127.0.0.1:8080}"]
    # The service's own document types the steps below. `package:` finds it from any copy of this file.
    openapi: package:eats/openapi/monolito.json
    timeout: 1s
    breaker: {min_calls: 20, failure_rate: 0.5, window: 10s, cooldown: 5s}
  distancia:
    urls: ["${DISTANCIA_URL:-http://127.0.0.1:8082}"]
    openapi: package:eats/openapi/distancia.json
    timeout: 1s
    breaker: {min_calls: 20, failure_rate: 0.5, window: 10s, cooldown: 5s}

  # The monolith again, for owners. An upstream has its own breaker, so failed updates never cut customers off.
  parceiros:
    urls: ["${MONOLITO_URL:-http://127.0.0.1:8080}"]
    openapi: package:eats/openapi/monolito.json
    # Longer than the monolith's slowest update, so that the owner gets its answer and not a 504. That is 30 s of
    # backoff (jitter only shortens it) and five attempts of at most 5 s for a turn and 2 s for the call.
    timeout: 70s

routes:
  # Both steps run at once. Their objects are merged in this order, and the later key wins.
  - path: /restaurantes-com-distancia/{cep}/restaurante/{id:int}
    compose:
      restaurante:
        upstream: monolito
        path: /restaurantes/{{ path.id }}
        fallback: {id: "{{ path.id }}"}
      distancia:
        upstream: distancia
        path: /restaurantes/{{ path.cep }}/restaurante/{{ path.id }}
        # A restaurant that only the monolith knows is still a restaurant.
        tolerate: [404]
        # As in the course, this `cep`, the customer's, overwrites the restaurant's own. To keep the restaurant's,
        # remove the key or rename it, say to `cepDoCliente`.
        fallback: {restauranteId: "{{ path.id }}", cep: "{{ path.cep }}"}
    accept: overwritten_field:cep

  # The nearest five with their details, in two calls: `batch` asks for all five at once, as ?ids=1,2,3,4,5.
  - path: /restaurantes-com-distancia/mais-proximos/{cep}
    compose:
      proximos:
        upstream: distancia
        path: /restaurantes/mais-proximos/{{ path.cep }}
      restaurantes:
        upstream: monolito
        path: /restaurantes
        each: "{{ steps.proximos }}"
        batch: {key: "{{ item.restauranteId }}", param: ids}
        join: true
        # While the monolith fails: the details that it last gave, and failing that only the id.
        stale: 1h
        # A stale answer is only for the same request. Without the customer's address, any customer's will do.
        headers: {X-Forwarded-For: null}
        fallback: {id: "{{ key }}"}
    response: "{{ steps.restaurantes }}"

  - path: /distancia/**
    proxy: {upstream: distancia, strip_prefix: true}
  - path: /parceiros/**
    proxy: {upstream: parceiros}
  # Logging in hashes a password, which can take more than 1 s on a busy machine.
  - path: /**
    proxy: {upstream: monolito, timeout: 5s}

  # The fault switches stay on the services' own ports. The most specific path wins, wherever it is written.
  - path: /_faults/**
    respond: {status: 404}
  - path: /distancia/_faults/**
    respond: {status: 404}

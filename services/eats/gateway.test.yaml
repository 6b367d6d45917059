# Run them with: gateway test gateway.yaml gateway.test.yaml
version: 1
x-long-fu: &long-fu
  id: 1
  cnpj: "98444252000104"
  nome: Long Fu
  descricao: O melhor da China aqui do seu lado.
  cep: "70238500"
  endereco: Asa Sul, Brasília
  taxaDeEntregaEmReais: 6
  tempoDeEntregaMinimoEmMinutos: 25
  tempoDeEntregaMaximoEmMinutos: 40
  aprovado: true
  tipoDeCozinha: {id: 1, nome: Chinesa}
x-one: &one {path: /restaurantes-com-distancia/71503510/restaurante/1}
x-healthy: &healthy
  monolito:
    - {path: /restaurantes/1, body: *long-fu}
    - {path: "/restaurantes?ids=1", body: [*long-fu]}
  distancia:
    - {path: /restaurantes/71503510/restaurante/1, body: {restauranteId: 1, distancia: 9.87}}
    - {path: /restaurantes/mais-proximos/71503510, body: [{restauranteId: 1, distancia: 9.87}]}
tests:
  - name: a restaurant comes with its distance
    request: *one
    upstreams: *healthy
    expect: {status: 200, degraded: [], body: {nome: Long Fu, cep: "70238500", distancia: 9.87}}

  - name: without the monolith, the distance is still given
    request: *one
    upstreams: {<<: *healthy, monolito: down}
    expect: {status: 200, degraded: [restaurante], exact: true, body: {id: 1, restauranteId: 1, distancia: 9.87}}

  - name: a slow distance service costs a second, until its circuit opens
    request: *one
    upstreams: {<<: *healthy, distancia: slow}
    expect: {status: 200, within: 1s, degraded: [distancia], body: {nome: Long Fu, cep: "71503510"}}
    then:
      - upstreams: {distancia: down}
        repeat: 20
      - upstreams: {distancia: slow}
        expect: {status: 200, within: 0s, calls: [{upstream: monolito, path: /restaurantes/1}]}
      - after: 10s
        upstreams: *healthy
        expect: {degraded: []}

  - name: the nearest keep their details for an hour without the monolith
    request: {path: /restaurantes-com-distancia/mais-proximos/71503510}
    upstreams: *healthy
    expect: {status: 200, body: [{nome: Long Fu, distancia: 9.87}]}
    then:
      - after: 59m
        upstreams: {monolito: down}
        expect: {degraded: [restaurantes], body: [{nome: Long Fu}]}
      - after: 2m
        expect: {exact: true, body: [{id: 1, restauranteId: 1, distancia: 9.87}]}

  - name: the distance service is reached without its prefix
    request: {path: /distancia/restaurantes/mais-proximos/71503510}
    upstreams: *healthy
    expect: {status: 200, calls: [{upstream: distancia, path: /restaurantes/mais-proximos/71503510}]}

  - name: the monolith gets all other requests, with the customer's token
    request: {path: /restaurantes/1, headers: {Authorization: Bearer abc}}
    upstreams: *healthy
    expect: {status: 200, calls: [{upstream: monolito, path: /restaurantes/1, headers: {Authorization: Bearer abc}}]}

  - name: an owner's request does not count against the customers' circuit
    request: {path: /parceiros/restaurantes/1}
    upstreams: {<<: *healthy, parceiros: down}
    repeat: 25
    then:
      - expect: {status: 503}
      - request: *one
        expect: {status: 200, degraded: []}

  - name: the fault switches cannot be reached
    request: {path: /_faults}
    expect: {status: 404, calls: []}
    then:
      - request: {path: /distancia/_faults}
        expect: {status: 404, calls: []}

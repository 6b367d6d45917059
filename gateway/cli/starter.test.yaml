# Tests need no running service. Run them with:
#
#   gateway test gateway.yaml gateway.test.yaml
version: 1
tests:
  - name: a profile is still served while orders is down
    request: {path: /profile/1}
    upstreams:
      users: [{path: /users/1, body: {id: 1, name: Ann}}]
      orders: down
    expect:
      status: 200
      body: {name: Ann, orders: []}
      degraded: [orders]

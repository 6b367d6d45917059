version: 1
include:
  - teams/*.yaml                        # each team's routes
  - env/${STAGE:-dev}.yaml              # where the services are
defaults:
  upstream: {timeout: 500ms}
  route: {deadline: 3s}
steps:
  customer:                             # for any route with a {user}
    upstream: users
    path: /users/{{ path.user }}
    pick: {name: full_name, tier: loyalty.tier}

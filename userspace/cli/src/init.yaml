# `edge-limiter check` says what this file allows, and `edge-limiter reload` applies a change.

listeners:
  - address: 127.0.0.1:8080            # 0.0.0.0:8080 serves other hosts too

upstreams:
  api:
    endpoints: [http://127.0.0.1:3000] # your service

limits:
  per-address: {per: ip, rate: 60/min}
  ## With `auth`, limits can follow users and orgs.
  # user-burst: {per: user, rate: 10/s, burst: 20}
  # monthly: {per: org, quota: 100000/month, warn_at: 80%}

## Once this is here, every request needs a token or a key (`edge-limiter keys create`).
# auth:
#   api_keys: {header: x-api-key}
#   jwt:
#     - {issuer: "https://id.example.com/", audience: api}

## A plan restates the numbers that differ.
# default_plan: free
# plans:
#   free: {}
#   pro:
#     monthly: {quota: 5000000/month}

## Drops floods in the network driver. Start as root to use it.
# kernel:
#   interfaces: [eth0]

# The demonstration's configuration. Its numbers are small so that every step shows within seconds.
kernel:
  interfaces: [edge0]
  per_source:
    udp: {rate: 1000/s}

listeners:
  - address: 192.0.2.1:8080

auth:
  jwt:
    - secret: ${JWT_SECRET}
  api_keys: {}

upstreams:
  sample:
    endpoints: [http://127.0.0.1:3000]

limits:
  user-rate: {per: user, rate: 20/s}
  org-rate: {per: org, rate: 10/min}

default_plan: free
plans:
  free: {}
  pro:
    org-rate: {rate: 1000/min}

escalation:
  after: 100/2s
  bans: [1min]

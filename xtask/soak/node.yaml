# One node of the soak. The words in capitals are filled in for each node, and at each reload.
workers: 2
kernel:
  interfaces: [INTERFACES]
  per_source: {udp: 500/s}
  unverified: {syn: 500/s}

listeners:
  - address: 192.0.2.1:PLAIN_PORT
  - address: 192.0.2.1:TLS_PORT
    tls: {certificates: [{cert: api.pem, key: api.key}]}

# A busy machine can stall Redis past the usual timeout, and that would be a fault of its own.
store: {SENTINEL, timeout: 2s}

auth:
  jwt: [{secret: SECRET}]

telemetry: {access_log: /dev/null}

upstreams:
  api: {endpoints: [API_URL]}
  grpc: {endpoints: [GRPC_URL]}
  sockets: {endpoints: [SOCKETS_URL]}

routes:
  api-EDITION: {match: {path_prefix: /api}, upstream: api}
  scarce: {match: {path: /scarce}, upstream: api, group: scarce}
  grpc: {match: {path_prefix: /Echo}, upstream: grpc}
  sockets: {match: {path: /socket}, upstream: sockets, group: sockets}

limits:
  monthly: {per: org, quota: 1000000000/month}
  org: {per: org, rate: 100000EDITION/min, algorithm: sliding_window}
  user: {per: user, rate: 1000/s}
  visit: {per: "header:x-visit", rate: 1000/s}
  scarce: {per: org, rate: 5/s, groups: scarce}
  sockets: {per: org, concurrency: 100, groups: sockets}

escalation: {after: 100/2s, bans: [5s]}

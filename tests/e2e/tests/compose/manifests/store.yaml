apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: store, namespace: shop}
spec:
  rules:
    - matches:
        - path: {value: /}
        - path: {value: /tied}
        - path: {type: Exact, value: /cart/help}
      backendRefs: [{name: old, port: 80}]
    - name: beta
      matches:
        - path: {type: PathPrefix, value: /cart/}
        - headers: [{name: X-Beta, value: "on"}, {name: x-beta, value: "never"}]
        - queryParams: [{name: beta, value: "1"}]
        - {path: {value: /feed}, method: GET}
        - path: {type: Exact, value: "/files/*:x"}
      backendRefs: [{name: new, port: 80}, {name: old, port: 80, weight: 0}]
    - matches: [{path: {value: /split}}]
      backendRefs: [{name: old, port: 80, weight: 9}, {name: new, port: 80}]
    - matches: [{path: {value: /moved}}]
      filters:
        - type: RequestRedirect
          requestRedirect:
            scheme: https
            hostname: example.net
            path: {type: ReplacePrefixMatch, replacePrefixMatch: /here}
    - matches: [{path: {value: /v1}}]
      filters:
        - type: URLRewrite
          urlRewrite:
            hostname: inner.example
            path: {type: ReplacePrefixMatch, replacePrefixMatch: ""}
        - type: ResponseHeaderModifier
          responseHeaderModifier: {add: [{name: X-Note, value: 'yes" #: {a}'}]}
        - type: CORS
          cors: {allowOrigins: ["https://a.example"]}
      backendRefs:
        - name: new
          port: 80
          filters:
            - type: RequestHeaderModifier
              requestHeaderModifier: {set: [{name: X-Via, value: edge}], remove: [X-Debug]}
    - matches: [{path: {value: /slow}}]
      timeouts: {request: 1m30s, backendRequest: 100ms}
      backendRefs: [{name: old, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: early, namespace: zoo, creationTimestamp: "2020-01-01T00:00:00Z"}
spec:
  rules:
    - matches: [{path: {value: /tied}}]
      backendRefs: [{name: new, port: 80}]
status: {parents: []}
---
apiVersion: gateway.networking.k8s.io/v1beta1
kind: HTTPRoute
metadata: {name: wild, namespace: shop}
spec:
  hostnames: ["*.example.org"]
  rules: [{backendRefs: [{name: old, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata: {name: bank, namespace: shop}
spec:
  hostnames: [grpc.example.com]
  rules:
    - matches: [{method: {method: Ping}}]
      backendRefs: [{name: old, port: 80}]
    - matches: [{method: {service: pay.Bank}}]
      backendRefs: [{name: new, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: odd
  namespace: shop
  annotations: {example.com/waf: strict, kubectl.kubernetes.io/last-applied-configuration: "{}"}
spec:
  rules:
    - matches: [{path: {value: /guarded}}]
      filters: [{type: ExtensionRef, extensionRef: {group: example.com, kind: Login, name: sso}}]
      backendRefs: [{name: old, port: 80}]
    - matches: [{path: {value: /empty}}]
    - matches: [{path: {value: /foreign}}]
      backendRefs: [{name: old, namespace: bank, port: 80}]
    - matches: [{path: {value: /granted}}]
      backendRefs: [{name: new, namespace: bank, port: 80}]
    - matches:
        - path: {type: RegularExpression, value: /.*}
        - {path: {value: /carts}, cookies: [{name: a, value: b}]}
        - path: {value: /sticky}
      filters: [{type: RequestMirror, requestMirror: {backendRef: {name: old, port: 80}}}]
      sessionPersistence: {sessionName: cart}
      retry: {attempts: 1, codes: [503], backoff: 1s}
      backendRefs: [{name: new, port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1beta1
kind: ReferenceGrant
metadata: {name: for-shop, namespace: bank}
spec:
  from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: shop}]
  to: [{group: "", kind: Service, name: new}]
---
apiVersion: networking.istio.io/v1
kind: Gateway
metadata: {name: mesh}
spec: {servers: []}

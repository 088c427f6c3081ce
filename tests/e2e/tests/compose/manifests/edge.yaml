apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge, namespace: infra}
spec:
  gatewayClassName: any
  listeners:
    - {name: web, protocol: HTTP, port: 80}
    - name: secure
      protocol: HTTPS
      port: 443
      hostname: "*.example.com"
      tls: {certificateRefs: [{name: site}]}
      allowedRoutes: {namespaces: {from: All}}
    - {name: staff, protocol: HTTP, port: 9000}
    - {name: mail, protocol: TCP, port: 25}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: inner, namespace: infra}
spec: {gatewayClassName: any, listeners: [{name: web, protocol: HTTP, port: 80}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: to-https, namespace: infra}
spec:
  parentRefs: [{name: edge, sectionName: web}]
  rules: [{filters: [{type: RequestRedirect, requestRedirect: {scheme: https, statusCode: 301}}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: shop, namespace: shop}
spec:
  parentRefs: [{name: edge, namespace: infra}]
  hostnames: [shop.example.com, shop.example.net]
  rules:
    - backendRefs: [{name: old, port: 80}]
    - {matches: [{path: {value: /stranger}}], backendRefs: [{name: new, port: 80}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: admin, namespace: infra}
spec:
  parentRefs: [{name: edge, port: 9000}]
  rules: [{matches: [{path: {value: /admin}}], backendRefs: [{name: old, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: private, namespace: infra}
spec:
  parentRefs: [{name: inner}]
  rules: [{matches: [{path: {value: /private}}], backendRefs: [{name: old, port: 80}]}]

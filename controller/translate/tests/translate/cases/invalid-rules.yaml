kind: Gateway
metadata: {name: main}
spec:
  gatewayClassName: ours
  listeners:
  - {name: http, port: 80, protocol: HTTP}
---
kind: Service
metadata: {name: web}
spec:
  ports: [{name: http, port: 80}]
---
# The rule is dropped whole, and never widened.
kind: HTTPRoute
metadata: {name: regex}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {value: /also}}, {headers: [{type: RegularExpression, name: a, value: "("}]}]
    backendRefs: [{name: web, port: 80}]
  - matches: [{path: {value: /good}}]
    backendRefs: [{name: web, port: 80}]
---
kind: HTTPRoute
metadata: {name: huge-regex}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {type: RegularExpression, value: "((a{99}){99}){99}"}}]
---
kind: HTTPRoute
metadata: {name: newer-match}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {value: /newer}, body: {json: a}}]
    backendRefs: [{name: web, port: 80}]
  - matches: [{path: {type: Glob, value: /a}}]
  - matches: [{path: {value: /a/../b}}]
---
# Refused, and still sent: its requests must fail, not fall to a wider rule.
kind: HTTPRoute
metadata: {name: unbuilt}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {value: /auth}}]
    filters: [{type: Novelty, novelty: {}}]
    backendRefs: [{name: web, port: 80}]
  - matches: [{path: {value: /newer}}]
    cache: {ttl: 1m}
    backendRefs: [{name: web, port: 80}]
---
kind: HTTPRoute
metadata: {name: extension}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {value: /extension}}]
    filters: [{type: ExtensionRef, extensionRef: {group: a.example, kind: A, name: a}}]
    backendRefs: [{name: web, port: 80}]
---
kind: HTTPRoute
metadata: {name: mirror}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {value: /mirror}}]
    filters: [{type: RequestMirror, requestMirror: {backendRef: {name: absent, port: 80}}}]
    backendRefs: [{name: web, port: 80}]
---
kind: HTTPRoute
metadata: {name: headers}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {value: /h0}}]
    filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: a, value: "b\r\nInjected: yes"}]}}]
    backendRefs: [{name: web, port: 80}]
  - matches: [{path: {value: /h1}}]
    filters: [{type: RequestHeaderModifier, requestHeaderModifier: {add: [{name: "a: b", value: c}]}}]
    backendRefs: [{name: web, port: 80}]
  - matches: [{path: {value: /h2}}]
    filters: [{type: RequestHeaderModifier, requestHeaderModifier: {remove: [Content-Length]}}]
    backendRefs: [{name: web, port: 80}]
  - matches: [{path: {value: /h3}}]
    filters: [{type: RequestHeaderModifier, requestHeaderModifier: {add: [{name: Host, value: a}]}}]
    backendRefs: [{name: web, port: 80}]
---
# What a CEL rule would refuse.
kind: HTTPRoute
metadata: {name: cel}
spec:
  parentRefs: [{name: main}]
  rules:
  - matches: [{path: {value: /c0}}]
    filters: [{type: RequestRedirect, requestRedirect: {}}]
    backendRefs: [{name: web, port: 80}]
  - matches: [{path: {value: /c1}}]
    filters: [{type: RequestRedirect, requestRedirect: {}}, {type: URLRewrite, urlRewrite: {}}]
  - matches: [{path: {type: Exact, value: /c2}}]
    filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}}]
  - matches: [{path: {value: /c3}}]
    timeouts: {request: 1s, backendRequest: 2s}
  - matches: [{path: {value: /c4}}]
    filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: "/a b"}}}]
  - matches: [{path: {value: /c5}}]
    filters: [{type: CORS}]
---
kind: HTTPRoute
metadata: {name: undecodable}
spec:
  parentRefs: [{name: main}]
  rules:
  - backendRefs: [{name: web, port: eighty}]

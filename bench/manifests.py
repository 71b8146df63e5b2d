"""Many routes, on the Gateway of conf/propylon.yaml."""

from collections.abc import Sequence

from rig import BACKEND_PORT, HOST

# Opening many connections in turn can take longer than one may idle by default.
PATIENT = """---
apiVersion: propylon.dev/v1alpha1
kind: GatewayPolicy
metadata: {name: patient}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: bench}]
  timeouts: {idleConnection: 1h}
"""


def route(name: str, host: str, path: str, service: str) -> str:
    return f"""---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {{name: {name}}}
spec:
  parentRefs: [{{name: bench, sectionName: plain}}]
  hostnames: [{host}]
  rules: [{{matches: [{{path: {{value: {path}}}}}], backendRefs: [{{name: {service}, port: 80}}]}}]
"""


def hosts(count: int) -> str:
    return "".join(route(f"r{index}", f"app-{index}.example.com", "/shop", "shop") for index in range(1, count))


def paths(count: int) -> str:
    """They are longer than the one that is asked for, which is so found last."""
    return "".join(route(f"r{index}", HOST, f"/shop/cart/item-{index}", "shop") for index in range(1, count))


def matching(matches: Sequence[str]) -> str:
    """A route of the usual host for each match."""
    return "".join(
        route(f"r{index}", HOST, "/", "shop").replace("{path: {value: /}}", match) for index, match in enumerate(matches)
    )


def regexes(count: int) -> str:
    """They are what a rewrite-target makes of an Ingress's paths. The one that is asked for is the shortest, and so the last."""
    names = [*(f"store-{index}" for index in range(1, count)), "shop"]
    return matching([f"{{path: {{type: RegularExpression, value: '(?i)(?:/{name}(/|$)(.*)).*'}}}}" for name in names])


def tenants(count: int) -> str:
    """Each has a value of x-tenant. The route of the tenant 999 comes last."""
    return matching([f"{{path: {{value: /shop}}, headers: [{{name: x-tenant, value: '{index}'}}]}}" for index in range(count)])


def policies(count: int) -> str:
    """Each is an address list on the one route."""
    return "".join(
        f"""---
apiVersion: propylon.dev/v1alpha1
kind: AccessPolicy
metadata: {{name: p{index}}}
spec: {{targetRefs: [{{group: gateway.networking.k8s.io, kind: HTTPRoute, name: shop}}], clientIPs: {{allow: [127.0.0.0/8]}}}}
"""
        for index in range(count)
    )


INGRESS_CLASS = """---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: nginx, annotations: {propylon.dev/compatibility: ingress-nginx}}
spec:
  controller: propylon.dev/gateway-controller
  parameters: {apiGroup: gateway.networking.k8s.io, kind: Gateway, scope: Namespace, namespace: default, name: bench}
"""


def rewriting_ingress(name: str, host: str) -> str:
    return f"""---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{name: {name}, annotations: {{nginx.ingress.kubernetes.io/rewrite-target: /$2}}}}
spec:
  ingressClassName: nginx
  rules:
  - host: {host}
    http: {{paths: [{{path: '/{name}(/|$)(.*)', pathType: ImplementationSpecific, backend: {{service: {{name: shop, port: {{number: 81}}}}}}}}]}}
"""


def apps(count: int) -> str:
    """Each a route with a host of its own, a Service and an EndpointSlice."""
    return "".join(
        route(name, f"{name}.example.com", "/", name)
        + f"""---
{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{ports: [{{port: 80}}]}}}}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {{name: {name}, labels: {{kubernetes.io/service-name: {name}}}}}
addressType: IPv4
ports: [{{port: {BACKEND_PORT}}}]
endpoints: [{{addresses: [127.1.{index >> 8}.{index & 255}]}}]
"""
        for index, name in ((index, f"app-{index}") for index in range(1, count))
    )


def fleet(endpoints: Sequence[tuple[str, int]], balancer: str) -> str:
    """The Service that has the path /fleet, under a policy with this `loadBalancer`."""
    slices = (
        f"""---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {{name: fleet-{index}, labels: {{kubernetes.io/service-name: fleet}}}}
addressType: IPv4
ports: [{{port: {port}}}]
endpoints: [{{addresses: [{address}]}}]
"""
        for index, (address, port) in enumerate(endpoints)
    )
    return f"""{route("fleet", HOST, "/fleet", "fleet")}{"".join(slices)}---
{{apiVersion: v1, kind: Service, metadata: {{name: fleet}}, spec: {{ports: [{{port: 80}}]}}}}
---
apiVersion: propylon.dev/v1alpha1
kind: BackendPolicy
metadata: {{name: fleet}}
spec: {{targetRefs: [{{group: "", kind: Service, name: fleet}}], loadBalancer: {{{balancer}}}}}
"""


def guards(keys: str) -> str:
    """A JWT with a claim rule and a header, and a limit for each client that is never reached."""
    target = "targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: bench, sectionName: plain}]"
    return f"""---
{{apiVersion: v1, kind: ConfigMap, metadata: {{name: keys}}, data: {{jwks: '{keys}'}}}}
---
apiVersion: propylon.dev/v1alpha1
kind: AccessPolicy
metadata: {{name: token}}
spec:
  {target}
  jwt:
    issuer: bench
    audiences: [shop]
    jwks: {{configMapRef: {{name: keys}}}}
    requireClaims: {{role: [admin]}}
    claimsToHeaders: {{sub: x-user}}
---
apiVersion: propylon.dev/v1alpha1
kind: RoutePolicy
metadata: {{name: rate}}
spec:
  {target}
  rateLimits: [{{requests: 1000000, key: {{clientIP: true}}}}]
"""

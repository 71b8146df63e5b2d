http:
  routers:
    plain: {entryPoints: [plain], rule: "Host(`shop.example.com`) && PathPrefix(`/shop/`)", service: shop, middlewares: [id]}
    tls: {entryPoints: [tls], rule: "Host(`shop.example.com`) && PathPrefix(`/shop/`)", service: shop, middlewares: [id], tls: {}}
  middlewares:
    # Traefik sets the other forwarding headers itself, and cannot make an id.
    id: {headers: {customRequestHeaders: {X-Request-ID: "0123456789abcdef0123456789abcdef"}}}
  services:
    shop: {loadBalancer: {servers: [{url: "http://127.0.0.1:$backend"}]}}
tcp:
  routers:
    raw: {entryPoints: [tcp], rule: "HostSNI(`*`)", service: raw}
  services:
    raw: {loadBalancer: {servers: [{address: "127.0.0.1:$raw_backend"}]}}
tls:
  stores:
    default: {defaultCertificate: {certFile: $work/tls.crt, keyFile: $work/tls.key}}

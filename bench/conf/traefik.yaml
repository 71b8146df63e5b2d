global: {checkNewVersion: false, sendAnonymousUsage: false}
entryPoints:
  plain: {address: "127.0.0.1:$plain"}
  tls: {address: "127.0.0.1:$tls"}
  tcp: {address: "127.0.0.1:$tcp"}
serversTransport: {maxIdleConnsPerHost: 256}
providers:
  file: {filename: $work/traefik-routes.yaml}

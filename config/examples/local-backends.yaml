# Where the other examples' Services are without a cluster: on loopback, as ./demo starts them.
# Do not apply this file to a cluster, which makes its own EndpointSlices from each Service's pods.
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: store
  namespace: store
  labels:
    kubernetes.io/service-name: store
addressType: IPv4
ports:
- name: http
  port: 18081
endpoints:
- addresses: [127.0.0.1]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: blog
  namespace: blog
  labels:
    kubernetes.io/service-name: blog
addressType: IPv4
ports:
- name: http
  port: 18082
endpoints:
- addresses: [127.0.0.1]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: checkout-v1
  namespace: store
  labels:
    kubernetes.io/service-name: checkout-v1
addressType: IPv4
ports:
- name: http
  port: 18083
endpoints:
- addresses: [127.0.0.1]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: checkout-v2
  namespace: store
  labels:
    kubernetes.io/service-name: checkout-v2
addressType: IPv4
ports:
- name: http
  port: 18084
endpoints:
- addresses: [127.0.0.1]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: images
  namespace: media
  labels:
    kubernetes.io/service-name: images
addressType: IPv4
ports:
- name: http
  port: 18085
endpoints:
- addresses: [127.0.0.1]

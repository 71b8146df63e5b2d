apiVersion: v2
name: propylon
description: A Kubernetes Gateway API implementation on Pingora
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"

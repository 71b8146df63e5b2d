//! `enable-modsecurity`, which calls the class's firewall. `make waf` tests the firewall itself.

use crate::harness::processor::*;
use crate::harness::*;

fn manifests(class_annotations: &str, annotation: &str) -> String {
    let firewall = start(|message, seen| {
        let event = message.request.as_ref().unwrap();
        let is_attack = seen.body == b"attack";
        Ok(vec![if is_attack {
            refusing(403)
        } else {
            setting(event, &[])
        }])
    });
    let ingress = "
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: ours, annotations: {CLASS}}
spec: {controller: propylon.dev/gateway-controller}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: shop, annotations: {nginx.ingress.kubernetes.io/NAME: 'true'}}
spec:
  ingressClassName: ours
  rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}]}}]
";
    http_gateway()
        + &service("platform/waf", &[firewall])
        + &ingress
            .replace("CLASS", class_annotations)
            .replace("NAME", annotation)
}

#[tokio::test]
async fn either_annotation_calls_the_firewall_and_without_one_nothing_is_served() {
    let app = Backend::start("app").await;
    for annotation in ["enable-modsecurity", "enable-owasp-core-rules"] {
        let guarded = manifests("propylon.dev/waf: platform/waf", annotation);
        let proxy = Proxy::serve(&[&guarded, &app.service()]).await;
        assert_eq!(proxy.send(post("/", "attack")).await.status, 403);
        assert_eq!(proxy.send(post("/", "goods")).await, "200 app");
        for class in ["", "propylon.dev/waf: platform/gone"] {
            let proxy = Proxy::serve(&[&manifests(class, annotation), &app.service()]).await;
            assert_eq!(proxy.send(post("/", "goods")).await.status, 500);
        }
    }
    assert_eq!(app.count(), 2);
}

#[tokio::test]
async fn the_firewall_takes_a_body_as_long_as_the_ingress_allows() {
    let app = Backend::start("app").await;
    for (limit, expected) in [("2m", [200, 413]), ("0", [200, 200])] {
        let annotations =
            format!("proxy-body-size: '{limit}', nginx.ingress.kubernetes.io/enable-modsecurity");
        let guarded = manifests("propylon.dev/waf: platform/waf", &annotations);
        let proxy = Proxy::serve(&[&guarded, &app.service()]).await;
        for (size, status) in [1_500_000, 2_500_000].into_iter().zip(expected) {
            let reply = proxy.send(post("/", "x".repeat(size))).await;
            assert_eq!(reply.status, status, "{size} bytes under {limit}");
        }
    }
}

#[tokio::test]
async fn convert_prints_the_policy_and_the_grant_that_it_needs() {
    let guarded = manifests("propylon.dev/waf: platform/waf", "enable-modsecurity");
    Folder::of(&[&guarded, &service("app", &[])])
        .run("convert -f in")
        .says(
            0,
            &[
                "kind: ExtensionPolicy",
                "requestBody: Buffered",
                "kind: ReferenceGrant",
            ],
        );
}

//! HTTP/3 with clients that share no code with the proxy. `make test` installs them.

use std::fs;

use tempfile::TempDir;
use tokio::task::spawn_blocking;

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Returns its standard output.
async fn run(program: String, arguments: Vec<String>) -> String {
    let output = spawn_blocking(|| std::process::Command::new(program).args(arguments).output());
    let output = output.await.unwrap().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn aioquic_gets_and_posts() {
    let site = Http3Site::start().await;
    let folder = TempDir::new().unwrap();
    let authority = folder.path().join("ca.pem");
    fs::write(&authority, site.ca.pem()).unwrap();
    let arguments = vec![
        format!("{ROOT}/tests/e2e/aioquic_client.py"),
        site.proxy.ip.to_string(),
        TLS.to_string(),
        authority.display().to_string(),
    ];
    let said = run(format!("{ROOT}/target/aioquic/bin/python"), arguments).await;
    assert_eq!(said, "GET 200 3\nPOST 200 300000\n");
}

#[tokio::test]
async fn ngtcp2_gets_its_upload_back_through_lost_packets_and_a_change_of_address() {
    let mut builder = ProxyBuilder::new();
    builder.threads = 4;
    let site = Http3Site::with(builder, HTTP3, "").await;
    let body: Vec<u8> = (0..1_000_000_u32)
        .map(|index| (index % 251) as u8)
        .collect();
    for trouble in [
        "--tx-loss=0.03 --rx-loss=0.03",
        "--change-local-addr=10ms --delay-stream=200ms",
        "--change-local-addr=10ms --delay-stream=200ms --nat-rebinding",
        "--key-update=10ms --delay-stream=200ms",
    ] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("upload"), &body).unwrap();
        let arguments = format!(
            "--quiet --exit-on-all-streams-close --sni=example.com --http-method=POST {trouble} \
             --data={0}/upload --download={0} {1} {TLS} https://example.com/echo",
            folder.path().display(),
            site.proxy.ip,
        );
        let arguments = arguments.split(' ').map(String::from).collect();
        run("gtlsclient".into(), arguments).await;
        let echoed = fs::read(folder.path().join("echo")).unwrap();
        assert!(echoed == body, "{trouble}: {} bytes came", echoed.len());
    }
}

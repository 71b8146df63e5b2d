# Every cargo command takes the whole workspace, so that dependencies compile with one set of features.
export GOTOOLCHAIN ?= auto
export PATH := $(HOME)/.cargo/bin:$(PATH)
ifeq ($(GOTOOLCHAIN),local)
  override GOTOOLCHAIN := auto
endif

UPSTREAM_CRDS = $$(cd conformance && go mod download sigs.k8s.io/gateway-api && \
	go list -m -f '{{.Dir}}' sigs.k8s.io/gateway-api)/config/crd/experimental
SCRIPTS = $(shell git grep -l '^\#!/usr/bin/env bash')
ARCHITECTURES ?= amd64 arm64

.PHONY: help tools build demo test login console cluster-console lint generate fuzz cluster cluster-up cluster-down conformance operation chaos short-chaos mesh-conformance mesh fleet short-fleet mcs-conformance upgrade soak ecosystem waf audit release optimized dist publish dist-test install-test bench bench-scale bench-mesh bench-fleet

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-16s %s\n", $$1, $$2}' Makefile

tools:
	@.ci/install build

build: tools ## Build the binary and the examples, unoptimised
	cargo build --locked --workspace --bins --examples

demo: build ## Serve config/examples on loopback, with no cluster
	config/examples/demo target/debug/propylon target/debug/examples/echo

test: build ## Run every test that needs no cluster and no browser
	.ci/install test
	python3 -B tests/layers.py
	cargo test --locked --workspace
	python3 -B tests/manual/main.py target/debug/propylon target/debug/examples/echo

login: build ## Test logins, error pages, gRPC-Web, WebSockets and HTTP/3 in Chromium
	.ci/install login
	node --test tests/login/*.test.js

console: build ## Test the console in Chromium, on files. Its screenshots go to target/screenshots
	.ci/install console
	node --test console/ui/tests/files.test.js

lint: build ## Run the linters, and check that generated files are fresh
	.ci/install lint
	.ci/install ui
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --all-features -- --deny warnings
	cd conformance && test -z "$$(gofmt -l . | tee /dev/stderr)" && CGO_ENABLED=0 go vet ./...
	cd waf && test -z "$$(gofmt -l . | tee /dev/stderr)" && CGO_ENABLED=0 go vet .
	shellcheck $(SCRIPTS)
	target/lint-tools/bin/actionlint
	target/lint-tools/bin/cargo-deny --locked check bans licenses sources
	target/lint/bin/ruff check --no-cache conformance bench release tests
	target/lint/bin/mypy --strict --cache-dir target/lint/cache conformance/cluster bench
	target/lint/bin/mypy --strict --cache-dir target/lint/cache tests/layers.py tests/manual
	target/lint/bin/mypy --strict --cache-dir target/lint/cache release
	console/ui/node_modules/.bin/tsc --project console/ui
	console/ui/node_modules/.bin/eslint --max-warnings 0 --config console/ui/eslint.config.js console/ui tests
	rm -rf target/generated && target/debug/examples/generate $(UPSTREAM_CRDS) target/generated
	node console/ui/build.js target/generated/console/assets
	cd target/generated && find . -type f -print0 | xargs -0 -I{} diff -u ../../{} {}

audit: tools ## Look the dependencies up in the RustSec database, which needs the network
	.ci/install lint
	target/lint-tools/bin/cargo-deny --locked check advisories

generate: build ## Write our CRDs, the schema of the chart's values, the table of facts about Gateway API's CRDs, and the console's page
	.ci/install ui
	node console/ui/build.js console/assets
	target/debug/examples/generate $(UPSTREAM_CRDS) .

fuzz: tools ## Fuzz our parsers and normalisers, for a minute each
	fuzz/run $(ARGS)

cluster: build
	.ci/install cluster

cluster-up: cluster ## Start the test cluster, which needs root. With CLUSTER=running, the targets below share it
	conformance/setup

cluster-down: ## Stop the test cluster
	conformance/cluster/cluster down

conformance: cluster ## Run upstream's suite. This and those below otherwise start a test cluster of their own
	conformance/run $(ARGS)

operation: cluster ## Test provisioning, tokens, statuses and missing CRDs
	cd conformance && CGO_ENABLED=0 go test ./load
	conformance/disrupt operation $(ARGS)

chaos: cluster ## Disrupt everything under load, and count what is lost
	conformance/disrupt chaos $(ARGS)

short-chaos: cluster ## The same, with fewer edits and shorter outages
	conformance/disrupt short-chaos $(ARGS)

mesh-conformance: cluster ## Run the mesh's tests of upstream's suite
	conformance/run-mesh $(ARGS)

mesh: cluster ## Test the mesh's mutual TLS, policies, probes, rollouts and outages
	conformance/disrupt mesh $(ARGS)

cluster-console: cluster ## Test the console and the tap on the cluster
	.ci/install console
	conformance/disrupt console

mcs-conformance: cluster ## Run the conformance suite of the Multi-Cluster Services API on two clusters
	.ci/install mcs
	cd conformance/fleet/coredns && CGO_ENABLED=0 go vet ./...
	conformance/disrupt mcs

fleet: mcs-conformance ## Run that suite, and test a fleet's routing, security and failures on three clusters
	conformance/disrupt fleet $(ARGS)

short-fleet: cluster ## Test a fleet's routing and security on two clusters
	conformance/disrupt short-fleet $(ARGS)

upgrade: cluster ## Upgrade from an earlier commit under load, and check every stored object
	conformance/disrupt upgrade $(ARGS)

soak: cluster ## Churn under load for 20 minutes, watching memory and descriptors
	conformance/disrupt soak $(ARGS)

ecosystem: cluster ## Run cert-manager, external-dns and the services of Envoy and of InferencePools beside Propylon. The first run builds them, which is slow
	.ci/install ecosystem
	cd conformance/ecosystem/cert-manager && CGO_ENABLED=0 go vet ./... && CGO_ENABLED=0 go build -o ../../bin/cert-manager/ ./...
	CGO_ENABLED=0 go build -C conformance/ecosystem/external-dns -o ../../bin/ sigs.k8s.io/external-dns
	CGO_ENABLED=0 go build -C conformance/ecosystem/ratelimit -o ../../bin/ratelimit github.com/envoyproxy/ratelimit/src/service_cmd
	CGO_ENABLED=0 go build -C conformance/ecosystem/picker -o ../../bin/ sigs.k8s.io/gateway-api-inference-extension/cmd/lwepp
	cd conformance/ecosystem/collector && CGO_ENABLED=0 go vet . && CGO_ENABLED=0 go build -o ../../bin/ .
	CGO_ENABLED=0 go build -C waf -o ../conformance/bin/propylon-waf .
	conformance/disrupt ecosystem $(ARGS)

waf: build ## Test the web application firewall behind the gateway, with the Core Rule Set's own tests too
	PROPYLON=$(CURDIR)/target/debug/propylon CGO_ENABLED=0 go test -C waf -v -count=1 -timeout 30m $(ARGS) .

release: tools ## Build with cargo's release profile, into target/release/propylon
	cargo build --locked --workspace --release --bin propylon

optimized: tools ## Build the binary that ships, target/optimized/propylon, which is static and guided by a profile
	.ci/install optimized
	python3 -B release/binary.py

dist: tools ## Build the tarballs, the image, the chart, install.yaml, the SBOMs and checksums into target/dist
	.ci/install dist $(ARCHITECTURES)
	python3 -B release/build.py --registry "$(REGISTRY)" $(ARCHITECTURES)

publish: ## Build those, and push and sign the image and the chart: make publish REGISTRY=HOST/PATH
	@test -n "$(REGISTRY)" || { echo "Say where to push, as in: make publish REGISTRY=registry.example.com/team" >&2; exit 2; }
	$(MAKE) dist
	release/publish "$(REGISTRY)"

dist-test: dist ## Test those files, and the README's commands with a registry on the test cluster
	.ci/install cluster
	.ci/install dist-test
	conformance/disrupt dist $(ARGS)

install-test: tools ## Test that `cargo install` works from the last commit
	@# Cargo takes a git source for unchanged, so it would link what an earlier commit built.
	cargo clean --release --workspace
	cargo install --locked --force --git file://$(CURDIR) --root target/installed --target-dir target propylon
	target/installed/bin/propylon check -f config/examples

bench: optimized ## Measure the data plane against nginx, HAProxy, Envoy, Traefik and Caddy
	.ci/install console
	python3 -B bench/main.py $(ARGS)

bench-scale: optimized ## Measure the control plane on the test cluster, up to 40,000 routes
	.ci/install cluster
	PROPYLON=target/optimized/propylon TRAEFIK=$(CURDIR)/target/bench/tools/bin/traefik conformance/disrupt scale $(ARGS)

bench-mesh: optimized ## Measure a sidecar's memory, CPU and latency, and the controller with 2,000 sidecars
	.ci/install cluster
	PROPYLON=target/optimized/propylon conformance/disrupt mesh-bench $(ARGS)

bench-fleet: optimized ## Measure a change on three clusters, and the hub with 100 members and 5,000 routes
	.ci/install cluster
	PROPYLON=target/optimized/propylon conformance/disrupt fleet-bench $(ARGS)

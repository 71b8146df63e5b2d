# Every cargo command takes the whole workspace, so that dependencies compile with one set of features.
export GOTOOLCHAIN ?= auto
export PATH := $(HOME)/.cargo/bin:$(PATH)
ifeq ($(GOTOOLCHAIN),local)
  override GOTOOLCHAIN := auto
endif

UPSTREAM_CRDS = $$(cd conformance && go mod download sigs.k8s.io/gateway-api && \
	go list -m -f '{{.Dir}}' sigs.k8s.io/gateway-api)/config/crd/experimental
SCRIPTS = $(shell git grep -l '^\#!/usr/bin/env bash')

.PHONY: help tools build demo test lint generate conformance

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  %-16s %s\n", $$1, $$2}' Makefile

tools:
	@.ci/install build

build: tools ## Build the binary and the examples, unoptimised
	cargo build --locked --workspace --bins --examples

demo: build ## Serve config/examples on loopback, with no cluster
	config/examples/demo target/debug/propylon target/debug/examples/echo

test: tools ## Run every test that needs no cluster
	cargo test --locked --workspace

lint: build ## Run the linters, and check that generated files are fresh
	.ci/install lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	cd conformance && test -z "$$(gofmt -l . | tee /dev/stderr)" && CGO_ENABLED=0 go vet ./...
	shellcheck $(SCRIPTS)
	target/lint/bin/ruff check --no-cache conformance
	target/lint/bin/mypy --strict --cache-dir target/lint/cache conformance/cluster
	rm -rf target/generated && target/debug/examples/generate $(UPSTREAM_CRDS) target/generated
	cd target/generated && find . -type f -print0 | xargs -0 -I{} diff -u ../../{} {}

generate: build ## Write our CRDs, and the table of facts about Gateway API's
	target/debug/examples/generate $(UPSTREAM_CRDS) .

conformance: build ## Run upstream's suite on the test cluster (needs root)
	.ci/install cluster
	conformance/run $(ARGS)

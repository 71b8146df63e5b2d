# A tag such as v0.1.0 publishes that version: the image and the chart to this repository's packages, and the other
# files to a release.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  release:
    runs-on: ubuntu-latest
    # The binary links Debian's glibc, and the image has Debian's CA certificates.
    container: rust:1.95-bookworm
    timeout-minutes: 240
    permissions:
      contents: write
      packages: write
      # For signing without a key.
      id-token: write
    defaults:
      run:
        shell: bash
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/setup-go@v6
      with:
        go-version-file: conformance/go.mod
        cache: false
    - uses: mamba-org/setup-micromamba@v2
    - name: Check that the tag is the version
      run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
    - name: Check the dependencies' advisories
      run: make audit
    - name: Log in to the registry
      run: |
        .ci/install dist amd64 arm64
        target/dist-tools/bin/crane auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        target/dist-tools/bin/helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
    - name: Build, push and sign
      run: make publish REGISTRY="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" COSIGN_KEY=keyless
    - name: Create the release
      run: |
        apt-get update
        apt-get install -y --no-install-recommends gh
        gh release create "$GITHUB_REF_NAME" target/dist/* --notes "See CHANGELOG.md for what to do before you upgrade."

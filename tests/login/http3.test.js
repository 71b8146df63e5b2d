// Chromium finds HTTP/3 by Alt-Svc, uses it, and loses no request when it is turned off.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { X509Certificate, createHash } from 'node:crypto';
import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import { join } from 'node:path';
import { after, test } from 'node:test';

import { chromium } from 'playwright-core';

import { Rig, built, listen, object } from './rig.js';

const ADDRESS = '127.0.33.1';
const GROUP = 'gateway.networking.k8s.io';
const SITE = 'https://shop.test:18443';

const rig = new Rig([ADDRESS]);
const [key, certificate, file] = ['key', 'crt', 'all.json'].map((name) => join(rig.folder, name));
const request = 'req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=shop.test -addext subjectAltName=DNS:shop.test';
execFileSync('openssl', [...request.split(' '), '-keyout', key, '-out', certificate], { stdio: 'ignore' });
const appPort = await listen(http.createServer((incoming, response) => {
  response.setHeader('content-type', 'text/html');
  incoming.pipe(response);
}));

function configure(enabled) {
  const listeners = [{ name: 'https', port: 18443, protocol: 'HTTPS', tls: { certificateRefs: [{ name: 'cert' }] } }];
  const items = [
    object(`${GROUP}/v1`, 'Gateway', 'gateway', { spec: { gatewayClassName: 'propylon', listeners } }),
    object('propylon.dev/v1alpha1', 'GatewayPolicy', 'http3', {
      spec: { targetRefs: [{ group: GROUP, kind: 'Gateway', name: 'gateway' }], http3: { enabled } },
    }),
    object(`${GROUP}/v1`, 'HTTPRoute', 'app', {
      spec: { parentRefs: [{ name: 'gateway' }], rules: [{ backendRefs: [{ name: 'app', port: 80 }] }] },
    }),
    object('v1', 'Secret', 'cert', { stringData: { 'tls.crt': readFileSync(certificate, 'utf8'), 'tls.key': readFileSync(key, 'utf8') } }),
    object('v1', 'Service', 'app', { spec: { ports: [{ port: 80 }] } }),
    object('discovery.k8s.io/v1', 'EndpointSlice', 'app', {
      addressType: 'IPv4', ports: [{ port: appPort }], endpoints: [{ addresses: ['127.0.0.1'] }],
    }, { 'kubernetes.io/service-name': 'app' }),
  ];
  writeFileSync(`${file}.new`, JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
  renameSync(`${file}.new`, file);
}

// Returns the protocol over which a body went to the application and came back.
function echo(page, size) {
  return page.evaluate(async (length) => {
    const url = `${globalThis.location.origin}/${Math.random()}`;
    const body = 'x'.repeat(length);
    const timing = new Promise((resolve) => {
      new PerformanceObserver((entries) => entries.getEntriesByName(url).forEach(resolve)).observe({ type: 'resource' });
    });
    const echoed = await (await fetch(url, { method: 'POST', body })).text();
    return echoed === body ? (await timing).nextHopProtocol : Promise.reject(new Error(`${echoed.length} bytes came`));
  }, size);
}

after(() => rig.stop());

test('Chromium moves to HTTP/3 and back', async (t) => {
  configure(true);
  rig.run(process.env.PROPYLON ?? built('debug/propylon'), ['run', '-f', file, '--bind', ADDRESS, '--admin', `${ADDRESS}:18901`]);
  await rig.answers(`http://${ADDRESS}:18901/readyz`);
  const publicKey = new X509Certificate(readFileSync(certificate)).publicKey.export({ type: 'spki', format: 'der' });
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM ?? execFileSync('which', ['chromium']).toString().trim(),
    args: [
      `--host-resolver-rules=MAP shop.test ${ADDRESS}, MAP * ~NOTFOUND`,
      '--no-proxy-server',
      '--enable-quic',
      `--ignore-certificate-errors-spki-list=${createHash('sha256').update(publicKey).digest('base64')}`,
      // This lets it use QUIC without a public CA. It names another port, so that QUIC is not forced on ours.
      '--origin-to-force-quic-on=shop.test:1',
    ],
  });
  t.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto(SITE);

  await rig.eventually(async () => await echo(page, 10) === 'h3');
  assert.deepEqual(await Promise.all([0, 1000, 3_000_000].map((size) => echo(page, size))), ['h3', 'h3', 'h3']);

  configure(false);
  await rig.eventually(async () => await echo(page, 1000) === 'h2');
});

// What the login tests share: a browser, a load balancer, two proxies that have nothing in common but their
// manifests, and an application that shows what it was sent.

import assert from 'node:assert/strict';
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import http from 'node:http';
import net from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';

import { chromium } from 'playwright-core';

const GROUP = 'gateway.networking.k8s.io';
const PORT = 18443;
const ADMIN = 18901;

// It has characters that must be escaped on their way to the provider.
export const SECRET = 'a secret: with+odd/characters%';

export const built = (path) => fileURLToPath(new URL(`../../target/${path}`, import.meta.url));
export const shown = async (page) => JSON.parse(await page.textContent('body'));
export const statusFromScript = (page, path) => page.evaluate((url) => fetch(url).then((reply) => reply.status), path);

export async function listen(server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  server.unref();
  return server.address().port;
}

export function object(apiVersion, kind, name, fields, labels) {
  return { apiVersion, kind, metadata: { name, labels }, ...fields };
}

// A namespace for one host, with a route, perhaps a policy, and copies of the `common` objects.
function hostManifests(host, oidc, common) {
  const parentRefs = [{ namespace: 'default', name: 'gateway' }];
  const rules = [{ backendRefs: [{ name: 'app', port: 80 }] }];
  const items = [...common, object(`${GROUP}/v1`, 'HTTPRoute', 'app', { spec: { parentRefs, hostnames: [host], rules } })];
  if (oidc) {
    items.push(object('propylon.dev/v1alpha1', 'AccessPolicy', 'login', {
      spec: {
        targetRefs: [{ group: GROUP, kind: 'HTTPRoute', name: 'app' }],
        oidc: { clientID: 'shop', clientSecretRef: { name: 'oidc' }, ...oidc },
      },
    }));
  }
  return items.map((item) => ({ ...item, metadata: { ...item.metadata, namespace: host.replaceAll('.', '-') } }));
}

export class Rig {
  folder = mkdtempSync(join(tmpdir(), 'propylon-login-'));
  replica = 0;
  log = '';
  #sockets = new Set();
  #cleanups = [() => rmSync(this.folder, { recursive: true })];

  // Takes the loopback addresses of the two proxies.
  constructor(replicas) {
    this.replicas = replicas;
  }

  // Sets `site`, which the provider must know before the proxies start.
  async startBalancer() {
    const balancer = net.createServer((client) => {
      const proxy = net.connect(PORT, this.replicas[this.replica]);
      for (const [from, to] of [[client, proxy], [proxy, client]]) {
        this.#sockets.add(from);
        from.on('error', () => to.destroy()).on('close', () => this.#sockets.delete(from)).pipe(to);
      }
    });
    this.site = `https://localhost:${await listen(balancer)}`;
  }

  // Takes the `oidc` fields for each rule, with the policy's other fields under `policy`.
  // The rule "shop" has every path, and any other the path of its name.
  // `hosts` has the same for hosts below .test, or undefined for a host without a policy.
  async startProxies(logins, hosts = {}) {
    const app = http.createServer(({ url, headers }, response) => {
      response.setHeader('content-type', 'text/plain');
      response.end(JSON.stringify({ url, user: headers['x-user'], cookie: headers.cookie }));
    });
    const file = join(this.folder, 'all.json');
    const items = this.#manifests(await listen(app), logins);
    const common = items.filter(({ kind }) => ['Secret', 'Service', 'EndpointSlice'].includes(kind));
    items.push(...Object.entries(hosts).flatMap(([host, oidc]) => hostManifests(host, oidc, common)));
    writeFileSync(file, JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
    for (const address of this.replicas) {
      const flags = ['run', '-f', file, '--bind', address, '--admin', `${address}:${ADMIN}`];
      this.run(process.env.PROPYLON ?? built('debug/propylon'), flags);
      await this.answers(`http://${address}:${ADMIN}/readyz`);
    }
    this.browser = await chromium.launch({
      executablePath: process.env.CHROMIUM ?? execFileSync('which', ['chromium']).toString().trim(),
      // A provider's pages may ask for a font from the internet.
      args: ['--host-resolver-rules=MAP localhost 127.0.0.1, MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.*', '--no-proxy-server'],
    });
    this.#cleanups.push(() => this.browser.close());
  }

  stop() {
    return Promise.all(this.#cleanups.map((cleanup) => cleanup()));
  }

  run(program, flags, variables) {
    const child = spawn(program, flags, { env: { ...process.env, ...variables }, stdio: ['ignore', 'ignore', 'pipe'] });
    child.stderr.on('data', (text) => { this.log += text; });
    this.#cleanups.push(() => child.kill('SIGKILL'));
  }

  async eventually(condition) {
    for (const deadline = Date.now() + 45_000; !(await condition()); await sleep(50)) {
      assert.ok(Date.now() < deadline, `waited in vain for ${condition}\n${this.log}`);
    }
  }

  answers(url) {
    return this.eventually(() => fetch(url).then((reply) => reply.ok, () => false));
  }

  // The load balancer sends the next connections to this replica.
  moveTo(replica) {
    this.replica = replica;
    this.#sockets.forEach((socket) => socket.destroy());
  }

  async newPage() {
    return (await this.browser.newContext({ ignoreHTTPSErrors: true })).newPage();
  }

  async config() {
    return (await fetch(`http://${this.replicas[0]}:${ADMIN}/config`)).text();
  }

  #manifests(appPort, logins) {
    const key = join(this.folder, 'key');
    const certificate = join(this.folder, 'crt');
    const request = 'req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=localhost'.split(' ');
    execFileSync('openssl', [...request, '-keyout', key, '-out', certificate], { stdio: 'ignore' });
    const rules = Object.keys(logins).map((name) => ({
      name,
      matches: [{ path: { value: name === 'shop' ? '/' : `/${name}` } }],
      backendRefs: [{ name: 'app', port: 80 }],
    }));
    const policies = Object.entries(logins).map(([rule, { policy, ...oidc }]) => object('propylon.dev/v1alpha1', 'AccessPolicy', rule, {
      spec: {
        targetRefs: [{ group: GROUP, kind: 'HTTPRoute', name: 'app', sectionName: rule }],
        oidc: { clientID: 'shop', clientSecretRef: { name: 'oidc' }, ...oidc },
        ...policy,
      },
    }));
    return [
      object(`${GROUP}/v1`, 'Gateway', 'gateway', {
        spec: {
          gatewayClassName: 'propylon',
          listeners: [{
            name: 'https',
            port: PORT,
            protocol: 'HTTPS',
            tls: { certificateRefs: [{ name: 'cert' }] },
            allowedRoutes: { namespaces: { from: 'All' } },
          }],
        },
      }),
      ...(rules.length > 0 ? [object(`${GROUP}/v1`, 'HTTPRoute', 'app', { spec: { parentRefs: [{ name: 'gateway' }], rules } })] : []),
      ...policies,
      object('v1', 'Secret', 'cert', {
        stringData: { 'tls.crt': readFileSync(certificate, 'utf8'), 'tls.key': readFileSync(key, 'utf8') },
      }),
      object('v1', 'Secret', 'oidc', { stringData: { 'client-secret': `${SECRET}\n` } }),
      object('v1', 'Service', 'app', { spec: { ports: [{ port: 80 }] } }),
      object('discovery.k8s.io/v1', 'EndpointSlice', 'app', {
        addressType: 'IPv4', ports: [{ port: appPort }], endpoints: [{ addresses: ['127.0.0.1'] }],
      }, { 'kubernetes.io/service-name': 'app' }),
    ];
  }
}

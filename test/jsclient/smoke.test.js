// The official JavaScript client against a real server:
//
//   npm ci && DOTBUS=/path/to/dotbus npm test

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { after, test } from "node:test";

import { AckPolicy, jetstream, jetstreamManager } from "@nats-io/jetstream";
import { Kvm } from "@nats-io/kv";
import { connect, headers } from "@nats-io/transport-node";

const timeout = 20_000;

/**
 * Starts a server on a free port.
 * @returns {Promise<{address: string, stop: () => Promise<void>}>}
 */
async function serve() {
  assert.ok(process.env.DOTBUS, "set DOTBUS to the path of the dotbus binary");
  const dir = await mkdtemp(join(tmpdir(), "dotbus-"));
  const server = spawn(process.env.DOTBUS, ["serve", "-a", "127.0.0.1", "-p", "-1", "-m", "-1", "-js", "-sd", dir], { timeout: 10 * timeout });
  process.on("exit", () => server.kill());
  const stop = async () => {
    server.kill();
    await once(server, "exit");
    await rm(dir, { recursive: true });
  };
  for await (const line of createInterface(server.stderr)) {
    const address = line.match(/nats:\/\/\S+/)?.[0];
    if (address) {
      return { address, stop };
    }
  }
  throw new Error("the server stopped before it listened");
}

/**
 * Returns the first n items of an endless source, and ends it.
 * @template T
 * @param {AsyncIterable<T>} source
 * @param {number} n
 * @returns {Promise<T[]>}
 */
async function take(source, n) {
  const items = [];
  for await (const item of source) {
    if (items.push(item) === n) {
      break;
    }
  }
  return items;
}

const server = await serve();
const nc = await connect({ servers: server.address, reconnect: false, timeout });
const js = jetstream(nc, { timeout });
const manager = await jetstreamManager(nc, { timeout });
after(async () => {
  await nc.close();
  await server.stop();
});

test("publish, subscribe and request", { timeout }, async () => {
  const sub = nc.subscribe("events.*");
  const h = headers();
  h.set("Colour", "red");
  nc.publish("events.paid", "42", { headers: h });
  const [m] = await take(sub, 1);
  assert.deepEqual([m.subject, m.string(), m.headers?.get("Colour")], ["events.paid", "42", "red"]);

  nc.subscribe("shout", { queue: "workers", callback: (_, call) => void call.respond(call.string().toUpperCase()) });
  assert.equal((await nc.request("shout", "hello", { timeout })).string(), "HELLO");
  await assert.rejects(nc.request("nobody", "", { timeout }), /no responders/);
});

test("streams and consumers", { timeout }, async () => {
  await manager.streams.add({ name: "ORDERS", subjects: ["orders.>"], allow_direct: true });
  for (const id of ["a", "b", "c"]) {
    await js.publish(`orders.${id}`, id, { msgID: id });
  }
  assert.equal((await js.publish("orders.a", "a", { msgID: "a" })).duplicate, true);
  await assert.rejects(js.publish("orders.d", "d", { expect: { lastSequence: 1 } }), /wrong last sequence: 3/);
  assert.equal((await manager.direct.getMessage("ORDERS", { last_by_subj: "orders.b" }))?.string(), "b");

  await manager.consumers.add("ORDERS", { durable_name: "billing", ack_policy: AckPolicy.Explicit });
  const billing = await js.consumers.get("ORDERS", "billing");
  const [a, b] = await take(await billing.fetch({ max_messages: 2 }), 2);
  b.nak();
  await a.ackAck();
  const rest = await take(await billing.consume(), 2);
  assert.deepEqual(rest.map((m) => [m.string(), m.info.deliveryCount]), [["b", 2], ["c", 1]]);
  await Promise.all(rest.map((m) => m.ackAck()));
  assert.equal((await billing.info()).ack_floor.stream_seq, 3);

  const ordered = await js.consumers.get("ORDERS");
  assert.deepEqual((await take(await ordered.consume(), 3)).map((m) => m.seq), [1, 2, 3]);
  assert.equal((await manager.streams.purge("ORDERS", { filter: "orders.a" })).purged, 1);
  assert.deepEqual(await manager.streams.names().next(), ["ORDERS"]);
  await manager.streams.delete("ORDERS");
  await assert.rejects(manager.streams.info("ORDERS"), /stream not found/);
});

test("key-value", { timeout }, async () => {
  const kv = await new Kvm(js).create("settings", { history: 5 });
  const first = await kv.create("theme", "light");
  const changes = await kv.watch();
  await kv.update("theme", "dark", first);
  await assert.rejects(kv.update("theme", "stale", first), /wrong last sequence/);
  await kv.put("language", "en");
  await kv.delete("language");

  assert.equal((await kv.get("theme"))?.string(), "dark");
  assert.deepEqual((await take(changes, 4)).map((e) => `${e.operation} ${e.key}`), ["PUT theme", "PUT theme", "PUT language", "DEL language"]);
  assert.deepEqual(await take(await kv.keys(), Infinity), ["theme"]);
  assert.deepEqual((await take(await kv.history({ key: "theme" }), Infinity)).map((e) => e.string()), ["light", "dark"]);
  await kv.destroy();
});

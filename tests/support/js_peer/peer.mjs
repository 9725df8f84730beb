// The official JavaScript client, doing what tests/test_interop_js.py asks on "js.<command>".
// Questions and answers are JSON, so that what is under test is never the only witness.
import { decode, encode } from "@msgpack/msgpack";
import { Kvm } from "@nats-io/kv";
import { connect, headers } from "@nats-io/transport-node";

const nats = await connect({ servers: process.argv[2], reconnect: false });
const buckets = new Kvm(nats);

const describeMessage = (message) => ({
  hex: Buffer.from(message.data).toString("hex"),
  text: message.string(),
  headers: Object.fromEntries(message.headers ?? []),
});

const describeEntry = (entry) => ({
  key: entry.key,
  revision: entry.revision,
  operation: entry.operation,
  value: entry.operation === "PUT" ? decode(entry.value) : null,
});

const collect = async (items, describe = (item) => item) => {
  const collected = [];
  for await (const item of await items) collected.push(describe(item));
  return collected;
};

const commands = {
  describe: describeMessage,
  unpack: (message) => decode(message.data),

  async request(message) {
    const { text, hex, pack, pairs = [] } = message.json();
    const sent = headers();
    for (const [name, value] of pairs) sent.append(name, value);
    const data = text ?? (hex === undefined ? encode(pack) : Buffer.from(hex, "hex"));
    return describeMessage(await nats.request("py.inbox", data, { headers: sent, timeout: 10_000 }));
  },

  async create_bucket(message) {
    await buckets.create("SAVES", message.json());
  },

  async kv(message) {
    const { call, key, value, revision } = message.json();
    const bucket = await buckets.open("SAVES");
    const calls = {
      put: () => bucket.put(key, encode(value)),
      create: () => bucket.create(key, encode(value)),
      update: () => bucket.update(key, encode(value), revision),
      delete: () => bucket.delete(key),
      purge: () => bucket.purge(key),
      get: async () => describeEntry(await bucket.get(key)),
      keys: () => collect(bucket.keys()),
      history: () => collect(bucket.history({ key }), describeEntry),
    };
    return calls[call]();
  },
};

const questions = nats.subscribe("js.*");
await nats.flush();
console.log("ready");

for await (const message of questions) {
  try {
    const answer = await commands[message.subject.split(".")[1]](message);
    message.respond(JSON.stringify({ answer: answer ?? null }));
  } catch (error) {
    message.respond(JSON.stringify({ error: String(error) }));
  }
}

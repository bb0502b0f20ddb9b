// Puts the Node SDK behind the line protocol of ../scenario.py.
"use strict";

const { createInterface } = require("node:readline");
// The exported NacosConfigClient would share one client between processes, through a fixed port.
const { DataClient } = require("nacos-config/dist/client");

const group = "DEFAULT_GROUP";
const { SERVER: serverAddr, USERNAME: username, PASSWORD: password } = process.env;
const client = new DataClient({ serverAddr, username, password });

/** @type {(kind: string, text: string | null) => void} */
const say = (kind, text) => console.log(kind, Buffer.from(text ?? "").toString("hex"));

/** @param {string[]} words */
async function call([verb, dataId, content]) {
  switch (verb) {
    case "get":
      return client.getConfig(dataId, group, {});
    case "publish":
      await client.publishSingle(dataId, group, Buffer.from(content, "hex").toString());
      return null;
    case "delete":
      await client.remove(dataId, group, {});
      return null;
    case "listen":
      client.subscribe({ dataId, group }, (/** @type {string | null} */ text) => say("changed", text));
      return null;
    default:
      throw new Error(`cannot ${verb}`);
  }
}

async function main() {
  for await (const line of createInterface(process.stdin)) {
    await call(line.split(" ")).then(
      (text) => say("ok", text),
      (error) => say("error", String(error)),
    );
  }
  // A held poll would keep the process alive.
  process.exit();
}

main();

// A host on the TypeScript SDK, driven by harness.Host: host.mjs GENERATION ERA DIALOG COMMAND...
// In place of a command, a URL and a token reach a gateway.

import { createInterface } from "node:readline";

const [generation, era, hasDialog, command, ...args] = process.argv.slice(2);
const modules = {
  1: ["@modelcontextprotocol/sdk/client/index.js", "@modelcontextprotocol/sdk/client/stdio.js"],
  2: ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"],
}[generation];
const [{ Client }, { StdioClientTransport }] = await Promise.all(modules.map((m) => import(m)));

// Stands in for the user. The answer "untick" accepts the form with its field false.
const dialog = { answer: undefined, shown: [] };

async function report(outcome) {
  try {
    console.log(JSON.stringify({ result: (await outcome) ?? {}, dialogs: dialog.shown }));
    return true;
  } catch ({ code, message }) {
    console.log(JSON.stringify({ error: { code, message }, dialogs: dialog.shown }));
    return false;
  }
}

const options = era === "modern" ? { versionNegotiation: { mode: { pin: "2026-07-28" } } } : {};
const client = new Client({ name: "interop", version: "1.0.0" }, options);

if (hasDialog === "dialog") {
  const request =
    generation === "1"
      ? (await import("@modelcontextprotocol/sdk/types.js")).ElicitRequestSchema
      : "elicitation/create";
  client.registerCapabilities({ elicitation: {} });
  client.setRequestHandler(request, ({ params }) => {
    dialog.shown.push(params.message);
    if (!["accept", "untick"].includes(dialog.answer)) {
      return { action: dialog.answer };
    }
    const fields = (params.requestedSchema.required ?? []).map((name) => [name, dialog.answer === "accept"]);
    return { action: "accept", content: Object.fromEntries(fields) };
  });
}

async function transportTo() {
  if (!command.startsWith("http")) {
    return new StdioClientTransport({ command, args, env: process.env });
  }
  const module = generation === "1" ? "@modelcontextprotocol/sdk/client/streamableHttp.js" : modules[0];
  const { StreamableHTTPClientTransport } = await import(module);
  const requestInit = { headers: { Authorization: `Bearer ${args[0]}` } };
  return new StreamableHTTPClientTransport(new URL(command), { requestInit });
}

async function connect() {
  const transport = await transportTo();
  // The 1.x client tells only its transport which version was agreed.
  let agreed;
  const tell = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (version) => {
    agreed = version;
    tell?.(version);
  };
  await client.connect(transport);
  return {
    protocolVersion: client.getNegotiatedProtocolVersion?.() ?? agreed,
    instructions: client.getInstructions(),
  };
}

const methods = {
  "tools/list": () => client.listTools(),
  "tools/call": (params) => client.callTool(params),
};

if (await report(connect())) {
  for await (const line of createInterface({ input: process.stdin })) {
    const { method, params, answer } = JSON.parse(line);
    Object.assign(dialog, { answer, shown: [] });
    await report(methods[method](params));
  }
}
await client.close();

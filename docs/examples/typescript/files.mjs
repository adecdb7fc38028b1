// The server's side of files/*, in both eras of MCP. See docs/reference/protocol.md.

import { randomUUID } from "node:crypto";

import {
  CLIENT_CAPABILITIES_META_KEY,
  ProtocolErrorCode,
  isInitializeRequest,
  isJSONRPCRequest,
} from "@modelcontextprotocol/server";
import * as z from "zod";

/** @import { CallToolResult, InputRequiredResult, Server, ServerContext, Transport } from "@modelcontextprotocol/server" */
/** @typedef {{ method: string, params: Record<string, unknown> }} FileRequest */
/** @typedef {{ asked: string, outcome?: z.infer<typeof Outcome> }} Step */

const EXTENSION = "grantfs/files";
// In base64, this fits the 4 MiB that the SDKs allow an HTTP body.
const CHUNK_BYTES = 1 << 20;
const MOST_WAITING_CALLS = 256;
const NOT_BROKERED =
  "Filesystem access is required but the client is not advertising the filesystemBrokering capability";

const Brokering = z.object({
  capabilities: z.object({ roots: z.object({ filesystemBrokering: z.literal(true) }) }),
});
const Carrying = z.object({ extensions: z.object({ [EXTENSION]: z.object({}) }) });
const Failure = z.object({ code: z.number(), message: z.string(), data: z.unknown().optional() });
const Outcome = z.union([z.object({ error: Failure }), z.object({ result: z.unknown() })]);
const Carried = z.object({ responses: z.object({ next: Outcome }) });
const Roots = z.object({ roots: z.array(z.object({ uri: z.string() })) });
const Consent = z.object({ granted: z.boolean() });
const Read = z.object({ content: z.string(), eof: z.boolean(), version: z.string() });
const LockedRead = Read.extend({ lockId: z.string() });
const Written = z.object({ version: z.string().nullable() });
const Change = z.object({ path: z.string(), event: z.string() });

/** Give these to the server, or the proxy sends 2026 hosts back to the handshake. */
export const capabilities = { extensions: { [EXTENSION]: {} } };

/**
 * Makes a transport refuse the handshake of a client that does not broker files.
 * The check is here because the SDK drops `roots.filesystemBrokering` when it parses `initialize`.
 *
 * @template {Transport} T
 * @param {T} transport
 */
export function requireBrokering(transport) {
  const start = transport.start.bind(transport);
  transport.start = () => {
    const deliver = transport.onmessage;
    transport.onmessage = (message, extra) => {
      const isOpening = isJSONRPCRequest(message) && isInitializeRequest(message);
      if (!isOpening || Brokering.safeParse(message.params).success) {
        return deliver?.(message, extra);
      }
      const error = { code: ProtocolErrorCode.InternalError, message: NOT_BROKERED };
      transport.send({ jsonrpc: "2.0", id: message.id, error }).catch(transport.onerror);
    };
    return start();
  };
  return transport;
}

/**
 * Calls `listener` for each change that a watch reports.
 *
 * @param {Server} server
 * @param {(change: z.infer<typeof Change>) => void} listener
 */
export function onChange(server, listener) {
  server.setNotificationHandler("notifications/files/changed", { params: Change }, listener);
}

/**
 * The steps so far of the 2026 calls that wait for the client, by a token that works once.
 * They stay here because a `requestState` that held them would soon outgrow an HTTP body.
 *
 * @type {Map<string, Step[]>}
 */
const waiting = new Map();

/**
 * Runs a tool's body with the client's files.
 *
 * In the 2026 era `body` is run again after each file request, and gets the earlier responses
 * from memory. So it must make the same requests in the same order, one at a time, and leave
 * other side effects until after the last.
 *
 * @param {ServerContext} context
 * @param {(files: Files) => Promise<CallToolResult>} body
 * @returns {Promise<CallToolResult | InputRequiredResult>}
 */
export async function withFiles({ mcpReq }, body) {
  /** @type {Record<string, unknown>} */
  const envelope = mcpReq.envelope ?? {};
  const declared = envelope[CLIENT_CAPABILITIES_META_KEY];
  if (!declared) return body(new Files((request) => mcpReq.send(request, z.looseObject({})), true));
  if (!Carrying.safeParse(declared).success) throw new Error(NOT_BROKERED);

  const replay = new Replay(stepsSoFar(mcpReq));
  try {
    const result = await body(new Files(async (request) => replay.send(request), false));
    if (!replay.next) return result;
  } catch (error) {
    if (!replay.next) throw error;
  }
  const requestState = randomUUID();
  waiting.set(requestState, replay.steps);
  // A cancelled call never comes back.
  if (waiting.size > MOST_WAITING_CALLS) waiting.delete([...waiting.keys()][0]);
  const _meta = { [EXTENSION]: { requests: { next: replay.next } } };
  return { resultType: "input_required", requestState, _meta };
}

/** @param {ServerContext["mcpReq"]} call */
function stepsSoFar(call) {
  const carried = call._meta?.[EXTENSION];
  if (!carried) return [];
  const token = String(call.requestState());
  const steps = waiting.get(token);
  if (!steps) throw new Error("The server no longer knows this call");
  waiting.delete(token);
  steps[steps.length - 1].outcome = Carried.parse(carried).responses.next;
  return steps;
}

/** Answers requests from earlier rounds, and stops the run at the first new one. */
class Replay {
  /** @type {FileRequest | undefined} */
  next;
  #position = 0;

  /** @param {Step[]} steps */
  constructor(steps) {
    this.steps = steps;
  }

  /** @param {FileRequest} request */
  send(request) {
    const asked = `${request.method} ${request.params.path}`;
    const step = this.steps[this.#position++];
    if (!step?.outcome) {
      // A `finally` may ask for more on the way out. Its turn comes in a later round.
      if (!this.next) this.steps.push({ asked });
      this.next ??= request;
      throw new Error("Waiting for the client");
    }
    if (step.asked !== asked) throw new Error("The tool made other requests when it was run again");
    if ("result" in step.outcome) return step.outcome.result;
    throw Object.assign(new Error(), step.outcome.error);
  }
}

/**
 * The client's files. Relative paths start at the first approved folder.
 * A refusal is thrown with the client's `message`, `code` and `data`.
 */
export class Files {
  #send;
  #hasRoots;

  /**
   * @param {(request: FileRequest) => Promise<unknown>} send
   * @param {boolean} hasRoots
   */
  constructor(send, hasRoots) {
    this.#send = send;
    this.#hasRoots = hasRoots;
  }

  /**
   * Asks for access. Asking again for what is already granted is harmless.
   *
   * @param {string} message The reason, for the user.
   * @param {string[]} [paths] By default the client's roots, or in 2026 its first folder.
   */
  async consent(message, paths) {
    const requestedPaths = paths ?? (await this.#roots());
    const consent = Consent.parse(await this.request("files/consent", { message, requestedPaths }));
    if (!consent.granted) throw new Error("The client granted no access");
  }

  /**
   * Reads a whole file, in chunks.
   *
   * @param {string} path
   */
  async read(path) {
    return this.#readRest(path, Read.parse(await this.#readChunk(path, 0)));
  }

  /**
   * Creates or replaces a file. That is atomic only if the content fits one chunk.
   *
   * @param {string} path
   * @param {string | Uint8Array} content
   */
  async write(path, content) {
    await this.#writeChunks(path, Buffer.from(content), { create: true });
  }

  /**
   * Replaces a text file's content, holding its lock from the read to the write.
   *
   * @param {string} path
   * @param {(content: string) => string} change
   * @returns {Promise<string>} The new content.
   */
  async update(path, change) {
    const first = LockedRead.parse(await this.#readChunk(path, 0, { keepLocked: true }));
    const { lockId } = first;
    try {
      const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
      const content = change(decoder.decode(await this.#readRest(path, first)));
      await this.#writeChunks(path, Buffer.from(content), { lockId });
      return content;
    } finally {
      // This fails if the lock is gone, which must not hide how the update went.
      await this.request("files/unlock", { lockId }).catch(() => {});
    }
  }

  /**
   * Has changes at or beneath `path` reported to the `onChange` listener. Not in the 2026 era.
   *
   * @param {string} path
   */
  async watch(path) {
    await this.request("files/watch", { path, recursive: true });
  }

  /**
   * Sends any files/* request.
   *
   * @param {string} method
   * @param {Record<string, unknown>} params
   */
  request(method, params) {
    return this.#send({ method, params });
  }

  async #roots() {
    if (!this.#hasRoots) return ["."];
    return Roots.parse(await this.request("roots/list", {})).roots.map((root) => root.uri);
  }

  /**
   * @param {string} path
   * @param {number} offset
   */
  #readChunk(path, offset, options = {}) {
    const params = { path, encoding: "base64", offset, length: CHUNK_BYTES, ...options };
    return this.request("files/read", params);
  }

  /**
   * @param {string} path
   * @param {z.infer<typeof Read>} first
   */
  async #readRest(path, first) {
    const chunks = [];
    for (let read = first, offset = 0; ; read = Read.parse(await this.#readChunk(path, offset))) {
      if (read.version !== first.version) throw new Error(`${path} changed while it was read`);
      const chunk = Buffer.from(read.content, "base64");
      chunks.push(chunk);
      offset += chunk.length;
      if (read.eof) return Buffer.concat(chunks);
    }
  }

  /**
   * @param {string} path
   * @param {Buffer} bytes
   * @param {Record<string, unknown>} options
   */
  async #writeChunks(path, bytes, options) {
    let place = {};
    for (let offset = 0; offset === 0 || offset < bytes.length; offset += CHUNK_BYTES) {
      const content = bytes.toString("base64", offset, offset + CHUNK_BYTES);
      const params = { path, content, encoding: "base64", ...options, ...place };
      const { version } = Written.parse(await this.request("files/write", params));
      place = { offset: offset + CHUNK_BYTES, ifVersion: version ?? undefined };
    }
  }
}

#!/usr/bin/env node
// Starts the program in this platform's package.

import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { constants } from "node:os";
import { isatty } from "node:tty";

/** @type {(problem: string) => never} */
const fail = (problem) => {
  console.error(`grantfs: ${problem}`);
  process.exit(1);
};

/** @returns {string} */
function findProgram() {
  const { platform, arch } = process;
  if (platform !== "linux" || !["x64", "arm64"].includes(arch)) {
    fail(`it needs Linux's Landlock and seccomp on x64 or arm64, and this is ${platform} on ${arch}`);
  }
  const name = `grantfs-linux-${arch}`;
  try {
    return createRequire(import.meta.url).resolve(`${name}/grantfs`);
  } catch {
    return fail(`the package ${name} is missing; install it too, and do not omit optional dependencies`);
  }
}

const program = findProgram();
const words = process.argv.slice(2);

// From Node 22.15, the program takes this process's place. Up to 22.21.0, the environment is empty
// unless it is given.
if ("execve" in process && typeof process.execve === "function") {
  process.execve(program, [program, ...words], process.env);
}

// A terminal sends its keys' signals to the child itself.
const fromKeys = isatty(0) ? ["SIGINT", "SIGQUIT"] : [];
for (const signal of /** @type {const} */ (["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"])) {
  process.on(signal, () => fromKeys.includes(signal) || child.kill(signal));
}
const child = spawn(program, words, { stdio: "inherit" });
child.on("error", (error) => fail(error.message));
child.on("exit", (code, signal) => {
  if (signal) {
    process.removeAllListeners(signal);
    process.kill(process.pid, signal);
  }
  process.exit(signal ? 128 + constants.signals[signal] : code);
});

// Prints the text of PDFs: node client.mjs FILE.pdf...
//
// It needs Node.js 26 and pdfx-exec on PATH, and uses the server if PDFX_SOCKET is set.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempDisposable, readFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { buffer } from "node:stream/consumers";

/**
 * Rejects with an error whose `retryable` says whether the same call may work a moment later.
 *
 * @param {string} path
 * @param {AbortSignal} [signal] Cancels the job.
 * @returns {Promise<Buffer>}
 */
async function textOf(path, signal) {
  await using folder = await mkdtempDisposable(join(tmpdir(), "pdfx-"));
  const reportPath = join(folder.path, "report");
  const options = ["--report", reportPath, "--timeout=30s", "--input-as", resolve(path), "in.pdf"];
  const child = spawn("pdfx-exec", ["run", ...options, "--", "pdftotext", "in.pdf", "-"], {
    stdio: ["ignore", "pipe", "pipe"],
    signal,
  });
  const ended = once(child, "close");
  const [stdout, stderr] = await Promise.all([buffer(child.stdout), buffer(child.stderr), ended]);
  // The exit status alone cannot tell the tool's failures from the sandbox's.
  const report = JSON.parse(await readFile(reportPath, "utf8"));
  if (report.exit_status === 0) return stdout;
  const reason = report.error?.message ?? report.limit ?? JSON.stringify(`${stderr}`.trim());
  throw Object.assign(new Error(reason), { retryable: report.error?.retryable ?? false });
}

for (const path of process.argv.slice(2)) {
  try {
    process.stdout.write(await textOf(path));
  } catch (error) {
    console.error(`${path}: ${error instanceof Error ? error.message : error}`);
    process.exitCode = 1;
  }
}

<?php

declare(strict_types=1);

namespace Pdfx\Sandbox;

/** A command that ran. `check()` turns its failure into an exception. */
final class Result
{
    private const DOCUMENT_CODES = ['output_missing', 'output_unsafe', 'output_too_large', 'unmeasurable'];

    /** Whether the tool exited with 0, within its budgets, and left its outputs. */
    public readonly bool $ok;
    /** The tool's own, or null after a limit or a signal. */
    public readonly ?int $exitCode;

    /**
     * @param array<array-key, mixed> $report The whole JSON report of `pdfx-exec`.
     * @param array<array-key, string> $outputs The outputs by name, unless `outputDir` was given.
     * @param array<array-key, string> $paths Where each output is, if `outputDir` was given.
     */
    public function __construct(
        public readonly array $report,
        public readonly string $stdout,
        public readonly string $stderr,
        public readonly array $outputs = [],
        public readonly array $paths = [],
    ) {
        $this->ok = $report['exit_status'] === 0;
        $this->exitCode = $report['exit_code'];
    }

    /**
     * Returns this result if it is `ok`.
     *
     * @throws Failure
     */
    public function check(): self
    {
        return $this->ok ? $this : throw $this->failure();
    }

    private function failure(): Failure
    {
        ['status' => $status, 'error' => $error, 'limit' => $limit] = $this->report;
        if ($status === 'cancelled') {
            return new Cancelled('the job was cancelled', 'cancelled', null, $this);
        }
        if ($status === 'error' || ($error !== null && $this->exitCode === 0)) {
            [$text, $code, $hint] = [$error['message'], $error['code'], $error['hint']];
            return match (true) {
                $error['retryable'] ?? false => new RetryableError($text, $code, $hint, $this),
                in_array($code, self::DOCUMENT_CODES, true) => new DocumentError($text, $code, $hint, $this),
                default => new SandboxError($text, $code, $hint, $this),
            };
        }
        if ($limit !== null) {
            return new LimitExceeded("the job went over its $limit limit", $limit, null, $this);
        }
        $ending = $status === 'signaled'
            ? "was killed by signal {$this->report['signal']}"
            : "exited with status $this->exitCode";
        $said = trim($this->stderr) === '' ? '' : ': ' . Internal\System::quote($this->stderr);
        return new DocumentError("the tool $ending$said", 'tool_failed', null, $this);
    }
}

<?php

declare(strict_types=1);

namespace Pdfx\Sandbox\Internal;

use Pdfx\Sandbox\Cancelled;
use Pdfx\Sandbox\Failure;
use Pdfx\Sandbox\Result;
use Pdfx\Sandbox\RetryableError;
use Pdfx\Sandbox\Sandbox;
use Pdfx\Sandbox\SandboxError;

/**
 * One `pdfx-exec run`, from its start to its report. It needs neither pcntl nor posix.
 *
 * @internal
 */
final class Process
{
    /** `pdfx-exec` gives a tool two seconds to end by itself, and then cleans up. */
    private const STOP_SECONDS = 10;
    private const TICK_MICROSECONDS = 50_000;
    private const SIGKILL = 9;

    /** @var ?resource */
    private $process;
    /** @var resource It closes when the process ends. */
    private $socket;

    /**
     * @param list<string> $arguments
     * @param ?callable(): bool $cancel
     */
    public static function execute(array $arguments, ?string $stdin, Scratch $scratch, ?callable $cancel): Result
    {
        // Files, so that their sizes are known before they take any memory.
        $streams = [$scratch->unusedPath(), $scratch->unusedPath(), $scratch->unusedPath()];
        if ($cancel && $cancel()) {
            throw new Cancelled('the job was cancelled', 'cancelled');
        }
        $arguments = ['--report', $streams[2], ...$arguments];
        $process = $scratch->user = new self($arguments, $stdin, $streams[0], $streams[1]);
        while (!$process->hasEnded()) {
            if ($cancel && $cancel()) {
                $process->stop();
                throw new Cancelled('the job was cancelled', 'cancelled');
            }
        }
        $status = $process->reap();
        $report = json_decode((string) System::quietly(fn () => file_get_contents($streams[2])), true);
        [$stdout, $stderr] = System::read(array_slice($streams, 0, 2), "the tool's stdout", 'have it write a file');
        return is_array($report) ? new Result($report, $stdout, $stderr) : throw self::withoutReport($status, $stderr);
    }

    /** Ends the job, if it still runs, and waits for that. */
    public function stop(): void
    {
        if ($process = $this->process) {
            proc_terminate($process);
            $deadline = hrtime()[0] + self::STOP_SECONDS;
            while (!$this->hasEnded()) {
                if (hrtime()[0] > $deadline) {
                    proc_terminate($process, self::SIGKILL);
                }
            }
            $this->reap();
        }
    }

    /** @param list<string> $arguments */
    private function __construct(array $arguments, ?string $stdin, string $stdout, string $stderr)
    {
        if (!function_exists('proc_open')) {
            throw new SandboxError('proc_open is disabled', 'setup', 'take it out of disable_functions');
        }
        if (str_contains(implode($arguments), "\0")) {
            throw new SandboxError('an argument or a name holds a NUL byte', 'usage');
        }
        $input = $stdin === null ? ['null'] : ['file', $stdin, 'r'];
        // A socket can be read with a timeout, and so needs no select(), which fails above 1,024 descriptors.
        $streams = [$input, ['file', $stdout, 'w'], ['file', $stderr, 'w'], ['socket']];
        $pipes = [];
        $this->process = System::must('start pdfx-exec', function () use ($arguments, $streams, &$pipes) {
            // @mago-expect analysis:possibly-invalid-argument (its description lacks `null` and `socket`)
            return proc_open([Sandbox::program(), 'run', '--die-with-parent', ...$arguments], $streams, $pipes);
        });
        /** @var array{3: resource} $pipes */
        $this->socket = $pipes[3];
        stream_set_timeout($this->socket, 0, self::TICK_MICROSECONDS);
    }

    /** Waits for one tick at most. */
    private function hasEnded(): bool
    {
        fread($this->socket, 1);
        return feof($this->socket);
    }

    private function reap(): int
    {
        [$process, $this->process] = [$this->process, null];
        return $process ? proc_close($process) : -1;
    }

    /** `proc_close` gives the number of a signal as it gives an exit code. */
    private static function withoutReport(int $status, string $stderr): Failure
    {
        return match ($status) {
            1, 2, 15 => new Cancelled('the job was cancelled', 'cancelled'),
            self::SIGKILL => new RetryableError('pdfx-exec was killed', 'launcher_lost'),
            127 => new SandboxError(
                'cannot start ' . System::quote(Sandbox::program()),
                'setup',
                'set PDFX_EXEC to the path of pdfx-exec. FPM passes only the variables in its pool file',
            ),
            default => new SandboxError("pdfx-exec left no report ($status): " . System::quote($stderr), 'setup'),
        };
    }
}

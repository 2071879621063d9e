<?php

declare(strict_types=1);

namespace Pdfx\Sandbox;

use Pdfx\Sandbox\Internal\Process;
use Pdfx\Sandbox\Internal\Scratch;
use Pdfx\Sandbox\Internal\System;

/** Runs document tools on untrusted files, in the sandbox of `pdfx-exec`. */
final class Sandbox
{
    public const MAX_OUTPUT = 256 << 20;

    /**
     * Runs a command in a sandbox of its own, through the server if `PDFX_SOCKET` is set.
     *
     * If the sandbox fails, this throws. If the tool fails, `Result::check()` does.
     *
     * @param list<string|int|float|\Stringable> $command The program, then its arguments.
     * @param array<string, Input|\SplFileInfo|string> $inputs By their names in the job's folder.
     * @param list<string> $outputs Names or glob patterns that the tool must produce.
     * @param list<string> $optionalOutputs Those that it may produce.
     * @param ?string $outputDir Where to deliver the outputs, in place of reading them.
     * @param int $maxOutput How many bytes of outputs may be read into memory.
     * @param ?callable(): bool $cancel It is asked 20 times a second whether to stop the job.
     * @param mixed ...$policy Policy keys, such as `timeout: 30` or `cpuTime: '10s'`.
     * @throws Failure
     */
    public static function run(
        array $command,
        array $inputs = [],
        array $outputs = [],
        array $optionalOutputs = [],
        ?string $outputDir = null,
        Input|\SplFileInfo|string|null $stdin = null,
        int $maxOutput = self::MAX_OUTPUT,
        ?callable $cancel = null,
        bool $overwrite = false,
        mixed ...$policy,
    ): Result {
        $scratch = new Scratch();
        try {
            // Folders are slow to remove, so the outputs get none of their own.
            $folder = $outputDir === null ? $scratch->path : Input::absolute($outputDir);
            // Under FPM this also finds a `fastcgi_param`, which a child would not inherit.
            $policy['connect'] ??= getenv('PDFX_SOCKET') ?: null;
            $arguments = self::flags([...$policy, 'output' => $outputs, 'optional-output' => $optionalOutputs]);
            $arguments = self::withVariablesIn($scratch, $arguments);
            foreach ($inputs as $name => $source) {
                $name = str_starts_with("$name", '/') ? $name : "./$name";
                array_push($arguments, '--input-as', Input::place($source, $scratch->unusedPath()), $name);
            }
            array_push($arguments, "--output-dir=$folder", ...($overwrite ? ['--overwrite'] : []));
            array_push($arguments, '--', ...array_map(strval(...), array_values($command)));
            $stream = $stdin === null ? null : Input::place($stdin, $scratch->unusedPath());

            $result = Process::execute($arguments, $stream, $scratch, $cancel);
            if (in_array($result->report['status'], ['error', 'cancelled'], true)) {
                $result->check();
            }
            return self::withOutputs($result, $folder, $outputDir === null ? $maxOutput : null);
        } finally {
            $scratch->remove();
        }
    }

    /** The `pdfx-exec` that is run: the one that `PDFX_EXEC` names, or else the first on `PATH`. */
    public static function program(): string
    {
        return getenv('PDFX_EXEC') ?: 'pdfx-exec';
    }

    /**
     * @param array<array-key, mixed> $options
     * @return list<string>
     */
    private static function flags(array $options): array
    {
        $flags = [];
        foreach ($options as $key => $value) {
            $flag = '--' . strtolower((string) preg_replace('/_|(?<=[a-z])(?=[A-Z])/', '-', "$key"));
            foreach (is_array($value) ? $value : [$value] as $name => $item) {
                if ($item !== null) {
                    $text = is_bool($item) ? ($item ? 'on' : 'off') : $item;
                    $flags[] = is_string($name) ? "$flag=$name=$text" : "$flag=$text";
                }
            }
        }
        return $flags;
    }

    /**
     * Every user of the host can read a command line, and a variable may hold a secret.
     *
     * @param list<string> $flags
     * @return list<string>
     */
    private static function withVariablesIn(Scratch $scratch, array $flags): array
    {
        [$others, $entries] = [[], ''];
        foreach ($flags as $flag) {
            if (!str_starts_with($flag, '--env=')) {
                $others[] = $flag;
            } elseif (str_contains($flag, "\0")) {
                throw new SandboxError('a variable holds a NUL byte', 'usage');
            } else {
                $entries .= substr($flag, strlen('--env=')) . "\0";
            }
        }
        return $entries === '' ? $flags : [...$others, '--env-from=' . Input::place($entries, $scratch->unusedPath())];
    }

    /** With no `$maxOutput`, the outputs stay where they are. */
    private static function withOutputs(Result $result, string $folder, ?int $maxOutput): Result
    {
        $paths = [];
        /** @var list<array{name: string, path_base64?: string}> $delivered */
        $delivered = $result->report['outputs'];
        foreach ($delivered as $output) {
            $name = isset($output['path_base64'])
                ? ltrim(substr((string) base64_decode($output['path_base64']), strlen($folder)), '/')
                : $output['name'];
            $paths[$name] = rtrim($folder, '/') . "/$name";
        }
        if ($maxOutput === null) {
            return new Result($result->report, $result->stdout, $result->stderr, paths: $paths);
        }
        $outputs = System::read($paths, 'the outputs', 'pass outputDir', $maxOutput);
        return new Result($result->report, $result->stdout, $result->stderr, $outputs);
    }
}

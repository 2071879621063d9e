<?php

declare(strict_types=1);

namespace Pdfx\Sandbox;

use Pdfx\Sandbox\Internal\Scratch;
use Pdfx\Sandbox\Internal\System;

/**
 * Files that pass from one command to the next.
 *
 * They are kept on the caller's side and copied into each step's sandbox, so a job works the same
 * through a server.
 */
final class Job
{
    private readonly Scratch $scratch;
    /** @var array<array-key, mixed> */
    private readonly array $policy;
    /** @var array<array-key, string> Where each file is. */
    private array $files = [];

    /**
     * @param array<string, Input|\SplFileInfo|string> $inputs
     * @param mixed ...$policy Policy keys for every step.
     */
    public function __construct(array $inputs = [], mixed ...$policy)
    {
        $this->scratch = new Scratch();
        $this->policy = $policy;
        try {
            foreach ($inputs as $name => $source) {
                $this->add("$name", $source);
            }
        } catch (\Throwable $error) {
            $this->close();
            throw $error;
        }
    }

    public function __destruct()
    {
        $this->close();
    }

    /** Removes the job's files, as the end of the object or the request does. */
    public function close(): void
    {
        $this->files = [];
        $this->scratch->remove();
    }

    /** Adds or replaces a file, or adds all the files of a folder. */
    public function add(string $name, Input|\SplFileInfo|string $source): void
    {
        $spare = $this->scratch->unusedPath();
        $path = Input::place($source, $spare);
        if ($path !== $spare && $this->scratch->holds($path)) {
            // A second name for one of the job's files must outlive the first.
            System::must('copy an input', fn () => copy($path, $spare));
            $path = $spare;
        }
        if (!System::quietly(fn () => is_dir($path))) {
            $this->files[self::normal($name)] = $path;
            return;
        }
        foreach (System::entries($path) as $entry) {
            if (is_link("$path/$entry")) {
                throw new SandboxError('the input folder holds a link: ' . System::quote("$path/$entry"), 'input');
            }
            $this->add("$name/$entry", Input::path("$path/$entry"));
        }
    }

    /** @return list<string> The job's files that match an `fnmatch` pattern, sorted. */
    public function names(string $pattern = '*'): array
    {
        $names = array_map(strval(...), array_keys($this->files));
        $names = array_filter($names, fn (string $name): bool => fnmatch($pattern, $name));
        sort($names, SORT_STRING);
        return $names;
    }

    /** Where a file is, until the next step that uses it. */
    public function path(string $name): string
    {
        return $this->files[self::normal($name)]
            ?? throw new DocumentError('the job has no file ' . System::quote($name), 'output_missing');
    }

    /** The contents of a file of at most `$maxOutput` bytes. */
    public function read(string $name, int $maxOutput = Sandbox::MAX_OUTPUT): string
    {
        return System::read([$this->path($name)], System::quote($name), 'use path()', $maxOutput)[0];
    }

    /**
     * Runs a step, and keeps what it leaves. One that a limit, a signal or an error ends changes nothing.
     *
     * @param list<string|int|float|\Stringable> $command
     * @param ?list<string> $uses The files that it gets, if not all.
     * @param list<string> $makes Names or patterns that it must produce.
     * @param ?callable(): bool $cancel
     * @throws Failure
     */
    public function run(
        array $command,
        ?array $uses = null,
        array $makes = [],
        Input|\SplFileInfo|string|null $stdin = null,
        ?callable $cancel = null,
        mixed ...$policy,
    ): Result {
        $used = array_map(self::normal(...), $uses ?? $this->names());
        $result = Sandbox::run(
            $command,
            array_combine($used, array_map(fn (string $name) => Input::path($this->path($name)), $used)),
            $makes,
            // A pattern skips unchanged inputs. Naming them shows which ones the step removed.
            ['**', '**/.*', '**/.*/**', ...$used],
            $this->scratch->unusedPath(),
            $stdin,
            ...['cancel' => $cancel, ...$this->policy, ...$policy],
        );
        if ($result->report['status'] === 'exited' && $result->report['error'] === null) {
            foreach ([...$used, ...array_keys($result->paths)] as $name) {
                if ($this->scratch->holds($this->files[$name] ?? '')) {
                    unlink($this->files[$name]);
                }
                unset($this->files[$name]);
            }
            $this->files += $result->paths;
        }
        return new Result($result->report, $result->stdout, $result->stderr);
    }

    private static function normal(string $name): string
    {
        return preg_replace('~(?<=^|/)(\./+)+|(?<=/)/+~', '', $name) ?? $name;
    }
}

<?php

declare(strict_types=1);

namespace Pdfx\Sandbox;

/**
 * What an input holds. A bare string always stands for contents, so that an upload whose contents
 * are "/etc/passwd" is never taken for a path.
 */
final class Input
{
    private function __construct(private readonly string $value, private readonly bool $isPath)
    {
    }

    public static function bytes(string $contents): self
    {
        return new self($contents, false);
    }

    /** A file or folder of this machine. It is never read as a URL. */
    public static function path(string $path): self
    {
        if ($path === '' || str_contains($path, "\0")) {
            throw new SandboxError("an input's path is empty or holds a NUL byte", 'input');
        }
        return new self(self::absolute($path), true);
    }

    /**
     * The path of `$source`, which is written to `$spare` if it has none.
     *
     * @internal
     */
    public static function place(self|\SplFileInfo|string $source, string $spare): string
    {
        $input = match (true) {
            is_string($source) => self::bytes($source),
            $source instanceof \SplFileInfo => self::path($source->getPathname()),
            default => $source,
        };
        if ($input->isPath) {
            return $input->value;
        }
        Internal\System::must('store an input', fn () => file_put_contents($spare, $input->value));
        return $spare;
    }

    /** @internal */
    public static function absolute(string $path): string
    {
        return str_starts_with($path, '/')
            ? $path
            : Internal\System::must('find the current folder', getcwd(...)) . "/$path";
    }
}

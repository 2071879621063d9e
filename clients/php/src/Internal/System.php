<?php

declare(strict_types=1);

namespace Pdfx\Sandbox\Internal;

use Pdfx\Sandbox\DocumentError;
use Pdfx\Sandbox\SandboxError;

/**
 * PHP's file functions, with exceptions in place of warnings and fatal errors.
 *
 * @internal
 */
final class System
{
    /** What the request needs to go on after an output has been read. */
    private const SPARE_MEMORY = 8 << 20;
    private const QUOTED_BYTES = 500;

    /**
     * Keeps a warning from the application's error handler, which may ignore `@`.
     *
     * @template T
     * @param callable(): T $call
     * @return T
     */
    public static function quietly(callable $call, ?string &$warning = null): mixed
    {
        set_error_handler(function (int $level, string $message) use (&$warning): bool {
            $warning = $message;
            return true;
        }, E_WARNING | E_NOTICE);
        try {
            return $call();
        } finally {
            restore_error_handler();
        }
    }

    /**
     * @template T
     * @param callable(): (T|false) $call
     * @return T
     */
    public static function must(string $action, callable $call): mixed
    {
        $warning = null;
        $value = self::quietly($call, $warning);
        return $value !== false ? $value : throw new SandboxError("cannot $action: $warning", 'setup');
    }

    /** @return array<int, string> */
    public static function entries(string $folder): array
    {
        return array_diff(self::must('list a folder', fn () => scandir($folder)), ['.', '..']);
    }

    /**
     * Reads files whose size the document chose, which must not end the request at `memory_limit`.
     *
     * @template K of array-key
     * @param array<K, string> $paths
     * @return array<K, string>
     */
    public static function read(array $paths, string $what, string $hint, int $most = PHP_INT_MAX): array
    {
        $limit = ini_parse_quantity((string) ini_get('memory_limit'));
        if ($limit > 0) {
            $most = min($most, max(1 << 20, $limit - memory_get_usage(true) - self::SPARE_MEMORY));
        }
        $action = "read $what";
        $size = array_sum(array_map(fn (string $path) => self::must($action, fn () => filesize($path)), $paths));
        if ($size > $most) {
            $message = "cannot $action: $size bytes, and there is room in memory for $most";
            throw new DocumentError($message, 'output_too_large', $hint);
        }
        return array_map(fn (string $path) => self::must($action, fn () => file_get_contents($path)), $paths);
    }

    /** The end of a text that the document may have chosen, safe for a log. */
    public static function quote(string $text): string
    {
        $flags = JSON_INVALID_UTF8_SUBSTITUTE | JSON_UNESCAPED_SLASHES | JSON_UNESCAPED_UNICODE;
        return json_encode(trim(substr($text, -self::QUOTED_BYTES)), $flags | JSON_THROW_ON_ERROR);
    }
}

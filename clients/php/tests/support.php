<?php

declare(strict_types=1);

namespace Pdfx\Sandbox\Tests;

use PHPUnit\Framework\Assert;

const FIXTURES = __DIR__ . '/../../../tests/fixtures';

function eventually(callable $holds): void
{
    for ($deadline = time() + 60; !$holds(); usleep(5000)) {
        time() < $deadline || Assert::fail('it never happened');
    }
}

/** @return list<string> */
function sh(string $script): array
{
    return ['sh', '-ec', $script];
}

/** A number of seconds for `sleep` that no other test uses. */
function uniqueSeconds(): string
{
    return '90.' . random_int(10 ** 8, 10 ** 9 - 1);
}

function isSleeping(string $seconds): bool
{
    $lines = array_map(fn (string $path) => @file_get_contents($path), glob('/proc/[0-9]*/cmdline'));
    return in_array("sleep\0$seconds\0", $lines, true);
}

/** @return list<string> */
function scratchFolders(): array
{
    return glob(sys_get_temp_dir() . '/pdfx-client-*');
}

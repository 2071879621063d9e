<?php

declare(strict_types=1);

namespace Pdfx\Sandbox;

/** The base of this package's exceptions, which are sorted by what the caller should do next. */
abstract class Failure extends \RuntimeException
{
    /**
     * @param string $errorCode A report's error code, a limit's name, or `tool_failed`.
     * @param ?Result $result It is there if `pdfx-exec` wrote a report.
     */
    public function __construct(
        string $message,
        public readonly string $errorCode,
        public readonly ?string $hint = null,
        public readonly ?Result $result = null,
    ) {
        parent::__construct($hint === null ? $message : "$message\nhint: $hint");
    }
}

<?php

declare(strict_types=1);

namespace Pdfx\Sandbox;

/** A temporary failure, such as a busy or absent server. Retry the job. */
final class RetryableError extends Failure
{
}

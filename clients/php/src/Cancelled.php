<?php

declare(strict_types=1);

namespace Pdfx\Sandbox;

/** The `cancel` callback, or a signal to `pdfx-exec`, stopped the job. */
final class Cancelled extends Failure
{
}

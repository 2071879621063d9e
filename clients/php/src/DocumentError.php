<?php

declare(strict_types=1);

namespace Pdfx\Sandbox;

/** The tool failed on this document, and would fail again. */
class DocumentError extends Failure
{
}

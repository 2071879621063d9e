<?php

declare(strict_types=1);

namespace Pdfx\Sandbox;

/** The call, the policy or the host is at fault, and the document is not. */
final class SandboxError extends Failure
{
}

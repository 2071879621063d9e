<?php

declare(strict_types=1);

namespace Pdfx\Sandbox;

/** The job went over the budget that `errorCode` names. */
final class LimitExceeded extends DocumentError
{
}

<?php

// The PHP half of benchmark.py, which runs it. It prints the milliseconds of each round as JSON.

declare(strict_types=1);

use Pdfx\Sandbox\Sandbox;

require __DIR__ . '/php/tests/bootstrap.php';

$job = json_decode($argv[1], true, flags: JSON_THROW_ON_ERROR);
$inputs = array_map(file_get_contents(...), $job['inputs']);
$calls = [
    function () use ($job): void {
        $process = proc_open($job['bare'], [['null'], ['pipe', 'w'], ['pipe', 'w']], $pipes);
        array_map(stream_get_contents(...), $pipes);
        proc_close($process) === 0 || throw new RuntimeException('the job failed');
    },
    fn () => Sandbox::run($job['command'], $inputs, $job['outputs'])->check(),
];
$times = [];
for ($round = 0; $round < $argv[2]; $round++) {
    foreach ($calls as $index => $call) {
        $started = hrtime(true);
        $call();
        $times[$index][] = (hrtime(true) - $started) / 1e6;
    }
}
echo json_encode($times);

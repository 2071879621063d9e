<?php
// Prints the text of PDFs through `pdfx-exec serve`: php client.php FILE.pdf...
//
// Start the server once for each worker and keep it: each request then finds a sandbox ready.

function text_of(array $pipes, string $path): string
{
    $request = [
        'id' => $path,
        'inputs' => [['path' => $path, 'name' => 'upload.pdf']],
        'command' => ['pdftotext', 'upload.pdf', '-'],
    ];
    fwrite($pipes[0], json_encode($request, JSON_THROW_ON_ERROR) . "\n");
    // With several requests in flight, replies come in any order: match them by "id".
    $line = fgets($pipes[1]) ?: throw new Error('pdfx-exec serve has ended');
    $reply = json_decode($line, true, flags: JSON_THROW_ON_ERROR);
    if ($reply['error']) {
        throw new RuntimeException($reply['error']['message']);
    }
    if ($reply['exit_status'] !== 0 || $reply['stdout'] === null) {
        throw new RuntimeException($reply['limit'] ?? trim($reply['stderr']));
    }
    return $reply['stdout'];
}

$failed = false;
$server = proc_open(['pdfx-exec', 'serve', '--timeout', '30s'], [['pipe', 'r'], ['pipe', 'w']], $pipes);
foreach (array_slice($argv, 1) as $path) {
    try {
        echo text_of($pipes, $path);
    } catch (RuntimeException $error) {
        fwrite(STDERR, "$path: {$error->getMessage()}\n");
        $failed = true;
    }
}
// The end of its input makes the server finish and exit.
fclose($pipes[0]);
proc_close($server);
exit((int) $failed);

<?php

declare(strict_types=1);

// Prints the exit status and the text of the uploaded PDF. With ?alone, it uses no server.

$upload = $_FILES['pdf']['tmp_name'];
$connect = isset($_GET['alone']) ? [] : ['--connect', __DIR__ . '/socket'];
$files = ['--input-as', $upload, 'in.pdf', '-o', 'in.txt', '--output-dir', "$upload.out"];
$command = [__DIR__ . '/client', 'run', ...$connect, ...$files, '--', 'pdftotext', 'in.pdf'];
$process = proc_open($command, [2 => ['pipe', 'w']], $pipes, null, ['PATH' => '/usr/bin']);
if ($process === false) {
    exit('cannot start the client');
}
$errors = stream_get_contents($pipes[2]);
$status = proc_close($process);
echo 'uid ', fileowner($upload), " status $status ", $status === 0 ? file_get_contents("$upload.out/in.txt") : $errors;

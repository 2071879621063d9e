<?php

declare(strict_types=1);

require __DIR__ . '/support.php';

spl_autoload_register(function (string $class): void {
    $file = __DIR__ . '/../src/' . strtr(str_replace('Pdfx\\Sandbox\\', '', $class), '\\', '/') . '.php';
    if (is_file($file)) {
        require $file;
    }
});

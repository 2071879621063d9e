<?php

declare(strict_types=1);

namespace Pdfx\Sandbox\Internal;

use Pdfx\Sandbox\SandboxError;

/**
 * The private folder through which bytes go to and from `pdfx-exec`.
 *
 * It is locked while in use, so one that can be locked belongs to a worker that was killed.
 *
 * @internal
 */
final class Scratch
{
    private const PREFIX = 'pdfx-client-';
    /** A younger folder may be about to get its lock. */
    private const SWEEP_SECONDS = 60;

    /** @var ?array<string, self> */
    private static ?array $live = null;

    /** The process that is using the folder, which must end before it goes. */
    public ?Process $user = null;
    public readonly string $path;
    private readonly int|false $owner;
    /** @var ?resource */
    private $lock = null;
    private int $paths = 0;

    public function __construct()
    {
        $this->owner = getmypid();
        $this->path = sys_get_temp_dir() . '/' . self::PREFIX . bin2hex(random_bytes(8));
        System::must('make a temporary folder', fn () => mkdir($this->path, 0700));
        $this->lock = System::must('open a temporary folder', fn () => fopen($this->path, 're'));
        flock($this->lock, LOCK_SH);
        if (self::$live === null) {
            // After `exit` or a fatal error, no `finally` runs and an FPM worker lives on. The second
            // registration puts this after the application's own functions, which may use a job.
            register_shutdown_function(register_shutdown_function(...), self::removeAll(...));
        }
        self::$live[$this->path] = $this;
        // Requests share no clock to sweep by, so chance decides, as it does for PHP's sessions.
        if (random_int(1, 100) === 1) {
            self::sweep(fileowner($this->path));
        }
    }

    /** The tool cannot guess it, so no output takes its place. */
    public function unusedPath(): string
    {
        return $this->lock
            ? "$this->path/." . basename($this->path) . '-' . $this->paths++
            : throw new SandboxError('the job is closed', 'usage');
    }

    public function holds(string $path): bool
    {
        return str_starts_with($path, "$this->path/");
    }

    public function remove(): void
    {
        if ($this->lock && getmypid() === $this->owner) {
            $this->user?->stop();
            System::quietly(fn () => self::removeFolder($this->path));
            $this->lock = null;
            unset(self::$live[$this->path]);
        }
    }

    public static function sweep(int|false $user): void
    {
        System::quietly(function () use ($user): void {
            foreach (preg_grep('/^' . self::PREFIX . '/', scandir(sys_get_temp_dir()) ?: []) ?: [] as $name) {
                $path = sys_get_temp_dir() . "/$name";
                $isOld = filetype($path) === 'dir' && fileowner($path) === $user
                    && (int) filemtime($path) < time() - self::SWEEP_SECONDS;
                if ($isOld && ($lock = fopen($path, 're')) && flock($lock, LOCK_EX | LOCK_NB)) {
                    self::removeFolder($path);
                }
            }
        });
    }

    private static function removeAll(): void
    {
        foreach (self::$live ?? [] as $scratch) {
            $scratch->remove();
        }
    }

    private static function removeFolder(string $path): void
    {
        foreach (array_diff(scandir($path, SCANDIR_SORT_NONE) ?: [], ['.', '..']) as $name) {
            if (!unlink("$path/$name")) {
                self::removeFolder("$path/$name");
            }
        }
        rmdir($path);
    }
}

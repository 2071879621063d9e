<?php

declare(strict_types=1);

namespace Pdfx\Sandbox\Tests;

use Pdfx\Sandbox\Internal\Scratch;
use Pdfx\Sandbox\Job;
use Pdfx\Sandbox\Sandbox;
use PHPUnit\Framework\TestCase;

/** The package in a real FPM pool of one worker, which outlives its requests. */
final class FpmTest extends TestCase
{
    private string $folder;
    /** @var resource */
    private $pool;

    protected function setUp(): void
    {
        $this->folder = sys_get_temp_dir() . '/' . uniqid('fpm-');
        mkdir($this->folder);
        $settings = [
            '[global]',
            "error_log = $this->folder/log",
            '[pool]',
            "listen = $this->folder/socket",
            'pm = static',
            'pm.max_children = 1',
            'env[TMPDIR] = ' . sys_get_temp_dir(),
            'php_admin_value[memory_limit] = 32M',
        ];
        file_put_contents("$this->folder/pool.conf", implode("\n", $settings));
        $fpm = '/usr/sbin/php-fpm' . PHP_MAJOR_VERSION . '.' . PHP_MINOR_VERSION;
        $this->pool = proc_open([$fpm, '-F', '-R', '-y', "$this->folder/pool.conf"], [], $pipes);
        eventually(fn () => file_exists("$this->folder/socket"));
    }

    protected function tearDown(): void
    {
        proc_terminate($this->pool);
        proc_close($this->pool);
        array_map(unlink(...), glob("$this->folder/*"));
        rmdir($this->folder);
    }

    public function testPoolConvertsWithNoEnvironmentOfItsOwn(): void
    {
        $pdf = var_export(FIXTURES . '/invoice.pdf', true);
        $reply = $this->request("echo Sandbox::run(['pdftotext', '-', '-'], stdin: Input::path($pdf))->stdout;");
        self::assertStringContainsString('Invoice 4711', $reply);
    }

    public function testToolGetsNoneOfTheWorkersDescriptors(): void
    {
        $reply = $this->request("echo Sandbox::run(['ls', '-m', '/proc/self/fd'])->stdout;");
        self::assertStringEndsWith("\n0, 1, 2, 3\n", $reply);
    }

    public function testOpenBasedirNeedsOnlyTheTemporaryFolder(): void
    {
        $allowed = var_export(sys_get_temp_dir() . ':' . dirname(__DIR__), true);
        $call = "Sandbox::run(['cp', 'a', 'b'], ['a' => 'copied'], ['b'])";
        $reply = $this->request("ini_set('open_basedir', $allowed); echo {$call}->outputs['b'];");
        self::assertStringEndsWith('copied', $reply);
    }

    public function testMissingProgramIsExplained(): void
    {
        $code = "try { Sandbox::run(['true']); } catch (SandboxError \$error) { echo \$error->hint; }";
        self::assertStringContainsString('set PDFX_EXEC', $this->request($code, "$this->folder/absent"));
    }

    public function testLargeOutputIsAnExceptionAndNoFatalError(): void
    {
        foreach (["['head', '-c', '40M', '/dev/zero']", "['truncate', '-s', '40M', 'a'], [], ['a']"] as $call) {
            $code = "try { Sandbox::run($call); } catch (DocumentError \$error) { echo \$error->errorCode; }";
            self::assertStringEndsWith('output_too_large', $this->request($code));
        }
    }

    public function testRequestThatEndsInMidJobLeavesNothing(): void
    {
        foreach (["str_repeat('x', 1 << 30)", 'exit'] as $ending) {
            $seconds = $this->endInMidJob($ending);
            self::assertSame([false, []], [isSleeping($seconds), scratchFolders()]);
            $children = $this->request("readfile('/proc/thread-self/children'); echo 'none';");
            self::assertStringEndsWith("\r\nnone", $children);
        }
    }

    public function testKilledWorkerTakesItsJobAlongAndIsSweptUp(): void
    {
        $seconds = $this->endInMidJob('posix_kill(getmypid(), 9)');
        eventually(fn () => !isSleeping($seconds));
        $live = new Job(['a' => 'in use']);
        self::assertCount(3, scratchFolders());
        eventually(function (): bool {
            array_map(fn (string $folder) => touch($folder, 0), scratchFolders());
            Scratch::sweep(posix_geteuid());
            return count(scratchFolders()) === 1;
        });
        self::assertSame('in use', $live->read('a'));
    }

    private function endInMidJob(string $ending): string
    {
        $seconds = uniqueSeconds();
        $cancel = "fn () => Tests\\isSleeping('$seconds') && $ending";
        $reply = $this->request("\$job = new Job(); \$job->run(['sleep', '$seconds'], cancel: $cancel); echo 'late';");
        self::assertStringNotContainsString('late', $reply);
        return $seconds;
    }

    private function request(string $code, ?string $program = null): string
    {
        $script = "$this->folder/" . uniqid() . '.php';
        $bootstrap = var_export(__DIR__ . '/bootstrap.php', true);
        file_put_contents($script, "<?php namespace Pdfx\\Sandbox; require $bootstrap; $code");
        $parameters = [
            'SCRIPT_FILENAME' => $script,
            'REQUEST_METHOD' => 'GET',
            'PDFX_EXEC' => $program ?? Sandbox::program(),
            'PDFX_SOCKET' => getenv('PDFX_SOCKET'),
        ];
        $command = ['/usr/bin/cgi-fcgi', '-bind', '-connect', "$this->folder/socket"];
        $streams = [['null'], ['pipe', 'w'], ['null']];
        $client = proc_open($command, $streams, $pipes, null, array_filter($parameters));
        $reply = stream_get_contents($pipes[1]);
        proc_close($client);
        return $reply;
    }
}

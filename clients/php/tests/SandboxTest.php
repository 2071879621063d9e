<?php

declare(strict_types=1);

namespace Pdfx\Sandbox\Tests;

use Pdfx\Sandbox\Cancelled;
use Pdfx\Sandbox\DocumentError;
use Pdfx\Sandbox\Failure;
use Pdfx\Sandbox\Input;
use Pdfx\Sandbox\Job;
use Pdfx\Sandbox\LimitExceeded;
use Pdfx\Sandbox\RetryableError;
use Pdfx\Sandbox\Sandbox;
use Pdfx\Sandbox\SandboxError;
use PHPUnit\Framework\TestCase;

/** It is run alone, and with `PDFX_SOCKET` set. */
final class SandboxTest extends TestCase
{
    protected function assertPostConditions(): void
    {
        self::assertSame([], scratchFolders());
    }

    public function testEveryKindOfInputGivesTheUnsandboxedText(): void
    {
        $pdf = FIXTURES . '/cjk.pdf';
        $expected = shell_exec('pdftotext ' . escapeshellarg($pdf) . ' -');
        foreach ([file_get_contents($pdf), Input::path($pdf), new \SplFileInfo($pdf)] as $source) {
            $result = Sandbox::run(['pdftotext', 'in.pdf', 'out.txt'], ['in.pdf' => $source], ['out.txt']);
            self::assertSame(['out.txt' => $expected], $result->check()->outputs);
            self::assertSame($expected, Sandbox::run(['pdftotext', '-', '-'], stdin: $source)->stdout);
        }
    }

    public function testStringIsNeverTakenForAPath(): void
    {
        self::assertSame('/etc/passwd', Sandbox::run(['cat', 'a'], ['a' => '/etc/passwd'])->stdout);
    }

    public function testLargeStreamsPassWhole(): void
    {
        $data = random_bytes(5 << 20);
        $result = Sandbox::run(sh('cat; echo said >&2'), stdin: $data);
        self::assertSame([md5($data), "said\n"], [md5($result->stdout), $result->stderr]);
    }

    public function testOddNamesStayNames(): void
    {
        $names = ['--', '-v', '7', "a b\n", '[x]*', '請求', "\xe9", "d/\xe8"];
        $inputs = array_combine($names, $names);
        self::assertEquals($inputs, Sandbox::run(['true'], $inputs, $names)->check()->outputs);
    }

    public function testOutputsGoToAFolder(): void
    {
        $folder = sys_get_temp_dir() . '/' . uniqid();
        $result = Sandbox::run(sh('echo > a'), outputs: ['a'], optionalOutputs: ['*.png'], outputDir: $folder);
        self::assertSame(['a' => "$folder/a"], $result->check()->paths);
        self::assertTrue(unlink("$folder/a") && rmdir($folder));
    }

    public function testNamedArgumentsArePolicyKeys(): void
    {
        $result = Sandbox::run(
            sh('echo $A; ls /usr/share/doc'),
            env: ['A' => 'b=c d'],
            hide: ['/usr/share/doc'],
            cpuTime: '5s',
            max_stdout: 100,
            network: false,
            files: null,
        );
        self::assertSame("b=c d\n", $result->check()->stdout);
    }

    /** @return list<array{list<string>, array<string, mixed>, class-string<Failure>, string}> */
    public static function failures(): array
    {
        return [
            [['pdftotext', 'a'], ['inputs' => ['a' => 'not a PDF']], DocumentError::class, 'tool_failed'],
            [['sleep', '9'], ['timeout' => 0.1], LimitExceeded::class, 'timeout'],
            [sh('exit 125'), [], DocumentError::class, 'tool_failed'],
            [sh('kill -SEGV $$'), [], DocumentError::class, 'tool_failed'],
            [['true'], ['outputs' => ['a']], DocumentError::class, 'output_missing'],
            [sh('ln -s /etc/passwd a'), ['outputs' => ['a']], DocumentError::class, 'output_unsafe'],
            [sh('seq 9 > a'), ['outputs' => ['a'], 'maxOutput' => 5], DocumentError::class, 'output_too_large'],
            [['no-such-tool'], [], SandboxError::class, 'program_not_found'],
            [['true'], ['timout' => 1], SandboxError::class, 'usage'],
            [[], [], SandboxError::class, 'usage'],
            [['echo', "\0"], [], SandboxError::class, 'usage'],
            [['true'], ['inputs' => ['a' => Input::path('php://stdin')]], SandboxError::class, 'input'],
            [['true'], ['stdin' => Input::path('absent')], SandboxError::class, 'setup'],
            [['true'], ['connect' => sys_get_temp_dir() . '/absent'], RetryableError::class, 'server_unavailable'],
        ];
    }

    /**
     * @dataProvider failures
     * @param list<string> $command
     * @param array<string, mixed> $options
     */
    public function testFailureHasItsKind(array $command, array $options, string $kind, string $code): void
    {
        try {
            Sandbox::run($command, ...$options)->check();
            self::fail('nothing was thrown');
        } catch (Failure $failure) {
            self::assertSame([$kind, $code], [$failure::class, $failure->errorCode]);
        }
    }

    public function testCallbackCancelsTheJob(): void
    {
        $seconds = uniqueSeconds();
        try {
            Sandbox::run(['sleep', $seconds], cancel: fn () => isSleeping($seconds));
            self::fail('nothing was thrown');
        } catch (Cancelled) {
            self::assertFalse(isSleeping($seconds));
        }
    }

    public function testStepsPassTheirFilesOn(): void
    {
        $job = new Job(['scan.pdf' => Input::path(FIXTURES . '/scan.pdf'), 'a' => 'a', '1' => 'b'], timeout: 60);
        $job->run(['pdfseparate', 'scan.pdf', 'page-%d.pdf'], makes: ['page-*.pdf'])->check();
        self::assertSame(['page-1.pdf', 'page-2.pdf'], $job->names('page-*'));
        self::assertSame("page-2.pdf\n", $job->run(['ls'], uses: ['./page-2.pdf'])->stdout);
        $job->run(sh('rm *.pdf; mkdir d; mv a d/-a; echo 2 >> 1'), timeout: 30)->check();
        self::assertSame(['1', 'd/-a'], $job->names());
        self::assertFalse($job->run(sh('echo > 1; sleep 9'), timeout: 0.2)->ok);
        self::assertFalse($job->run(sh('ln -sf /etc/passwd 1'))->ok);
        self::assertSame("b2\n", $job->read('1'));
        self::assertFileExists(FIXTURES . '/scan.pdf');
    }
}

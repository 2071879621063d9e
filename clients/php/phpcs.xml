<?xml version="1.0"?>
<ruleset name="pdfx">
    <file>src</file>
    <file>tests</file>
    <file>../benchmark.php</file>
    <rule ref="PSR12"/>
</ruleset>

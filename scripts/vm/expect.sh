# shellcheck shell=bash
# What the guests' tests of deploy/ share.
[[ ${PDFX_TEST_VM-} == 1 ]] || { echo "only scripts/test-vm runs this" >&2; exit 1; }
verdict="all passed"
# shellcheck disable=SC2034
readonly DEBIAN=docker.io/library/debian:trixie-slim

# expect WHAT PATTERN COMMAND...: the command's output, which ends with `status N`, matches PATTERN.
expect() {
    local what=$1 pattern=$2 began=$SECONDS output
    shift 2
    output=$("$@" 2>&1 </dev/null; echo "status $?")
    if [[ $output =~ $pattern ]]; then
        echo "ok: $what ($((SECONDS - began)) s)"
    else
        printf 'FAILED: %s: wanted %s in:\n%s\n' "$what" "$pattern" "$output"
        verdict=FAILED
    fi
}

succeeds() { expect "$1" 'status 0$' "${@:2}"; }

# eventually COMMAND...
eventually() {
    local deadline=$((SECONDS + 300))
    until "$@" >/dev/null 2>&1 || ((SECONDS > deadline)); do sleep 2; done
    "$@"
}

# import_images ENGINE: `tools` and `stock` stand in for $DEBIAN. The Dockerfile's first stage needs
# a network, so /run/program takes its place.
import_images() {
    local image
    for image in tools stock; do
        "$1" image inspect $image >/dev/null 2>&1 || succeeds "import $image" "$1" import /srv/$image.tar $image
    done
    # An engine may look up the image of a stage that it does not build.
    "$1" tag stock "$(awk '$1 == "FROM" { print $2; exit }' /opt/tests/checkout/deploy/docker/Dockerfile)"
    install -Dt /run/program /opt/tests/pdfx-exec
}

# A folder with the documents, which any user may write.
make_documents() {
    rm -rf /srv/documents
    install -dm 777 /srv/documents
    cp /opt/tests/checkout/tests/fixtures/{invoice.pdf,doc.docx} /srv/documents/
}

# expect_memory_limit BACK-END CLIENT...: CLIENT is a command that runs a shell line as the application.
expect_memory_limit() {
    expect "a job is stopped at its memory limit by the $1" "\"limit\": ?\"memory\".*\"budgets\": ?\"$1\"|\"budgets\": ?\"$1\".*\"limit\": ?\"memory\"" "${@:2}" \
        "pdfx-exec run --report report.json --memory 16M -- sh -c 'dd if=/dev/zero bs=64M count=1 iflag=fullblock | sleep 30'; cat report.json"
}

# expect_ahead CLIENT...
expect_ahead() {
    # shellcheck disable=SC2016
    expect "a repeated command starts ahead" '^finished.status 0$' "$@" 'echo finished >in; for _ in $(seq 20); do
        pdfx-exec run --report report.json -i in -- cat in >out || exit
        grep -Eq "\"ahead\": ?true" report.json && exec cat out; sleep 1; done; cat report.json'
}

# expect_conversions CLIENT...
expect_conversions() {
    expect "the application has no tools of its own" 'status 127$' "$@" 'pdftotext -v'
    expect "a PDF becomes text" 'Invoice 4711.*status 0$' "$@" \
        'pdfx-exec run -i invoice.pdf -o invoice.txt -- pdftotext invoice.pdf && cat invoice.txt'
    expect "a .docx becomes a PDF with its text" 'quick brown fox.*status 0$' "$@" \
        'pdfx-exec run -i doc.docx -o doc.pdf -- soffice --headless --convert-to pdf doc.docx >/dev/null &&
         pdfx-exec run -i doc.pdf -- pdftotext doc.pdf -'
    expect_ahead "$@"
}

finish() {
    echo "guest: $verdict"
    # Setting the terminal waits until all that was written to it has been sent.
    stty -F /dev/console sane
}

# The sandbox's server, with the common document tools. Build it from the checkout's root:
#
#   docker build -f deploy/docker/Dockerfile -t pdfx-sandbox .
#
# To use a static pdfx-exec that you already have, add `--build-context program=ITS_FOLDER`.

FROM docker.io/library/rust:1.100-trixie AS program
WORKDIR /src
COPY . .
# Static, so that the same file is the client in any other image.
RUN target="$(uname -m)-unknown-linux-gnu" \
    && RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --bin pdfx-exec --target "$target" \
    && cp "target/$target/release/pdfx-exec" /

FROM docker.io/library/debian:trixie-slim
ARG TOOLS="fonts-dejavu-core fonts-liberation ghostscript imagemagick libreoffice-calc-nogui libreoffice-impress-nogui libreoffice-writer-nogui poppler-data poppler-utils qpdf tesseract-ocr"
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $TOOLS \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --home-dir /nonexistent pdfx \
    && install -d -o pdfx -g pdfx /run/pdfx /opt/pdfx
COPY --from=program /pdfx-exec /usr/local/bin/

USER 10001:10001
ENV LANG=C.UTF-8 PDFX_SOCKET=/run/pdfx/socket
HEALTHCHECK --timeout=15s --start-period=1m CMD ["pdfx-exec", "status"]
# Only containers that mount the socket's volume can reach it, so any of their users may connect.
ENTRYPOINT ["pdfx-exec", "serve", "--socket", "/run/pdfx/socket", "--socket-mode", "666"]
# A container's own arguments replace these.
CMD ["--ahead", "4"]

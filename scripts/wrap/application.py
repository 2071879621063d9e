"""An application that knows nothing of the sandbox. It writes its results to the current folder."""

import sys
import tempfile
from pathlib import Path

import ffmpeg
import pdf2image
import pypandoc
import pytesseract
from PIL import Image


def main(documents: Path) -> None:
    pdf = documents / "mixed.pdf"
    pdf2image.convert_from_path(pdf, dpi=30)[0].save("piped.png")
    pdf2image.convert_from_bytes(pdf.read_bytes(), dpi=30, use_pdftocairo=True)[1].save("cairo.png")
    pdf2image.convert_from_path(pdf, dpi=30, output_folder=".", output_file="page", fmt="jpeg")

    scan = Image.open(documents / "scan.png")
    Path("scan.txt").write_text(pytesseract.image_to_string(scan))
    Path("scan.tsv").write_text(pytesseract.image_to_data(str(documents / "scan.png")))

    Path("doc.html").write_text(pypandoc.convert_file(documents / "doc.docx", "html"))
    pypandoc.convert_text("# Title", "rst", format="md", outputfile="title.rst")

    clip = str(documents / "clip.mp4")
    Path("width.txt").write_text(str(ffmpeg.probe(clip)["streams"][0]["width"]))
    subtitled = ffmpeg.input(clip).filter("subtitles", str(documents / "clip.srt"))
    subtitled.output("frame-%02d.png", vframes=2).run(quiet=True)
    with tempfile.NamedTemporaryFile(suffix=".png") as held:
        ffmpeg.input(clip).output(held.name, vframes=1).run(quiet=True, overwrite_output=True)
        Path("held.png").write_bytes(held.read())


if __name__ == "__main__":
    main(Path(sys.argv[1]))

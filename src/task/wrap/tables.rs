//! What `wrap` knows of folders, file types and tools. Each table is a list of words.

/// What a tool may call a file whose name it chooses, by extension.
pub const TYPES: &str = "\
    pdf ps eps xps oxps djvu dvi xdv pcl pxl epub mobi azw3 fb2 cbz rtf \
    doc docx odt ott fodt xls xlsx ods fods ppt pptx odp fodp odg fodg \
    png apng jpg jpeg jpe jfif jp2 j2k jpx jxl jb2 jb2e jb2g jbig2 ccitt params gif bmp tif tiff \
    webp avif heic heif ico svg emf wmf pbm pgm ppm pnm pam pfm psd tga exr hdr dng miff dzi icc \
    mp4 m4v m4a m4s mov mkv webm avi mpg mpeg ts flv ogv 3gp wmv m3u8 mpd y4m yuv h264 \
    mp3 wav flac ogg oga opus aac ac3 aiff wma pcm srt vtt ass ssa \
    txt text md rst csv tsv json xml xmp html htm xhtml hocr box osd unlv log mbtree \
    aux toc lof lot out nav snm bbl blg bcf idx ind ilg fls";
/// Extensions of code. A web server may run `a.php.png` too.
pub const CODE: &str = "php php3 php4 php5 php7 php8 phtml phar pht shtml cgi pl pm py pyc pth rb \
    erb sh bash js mjs cjs jsp asp aspx lua jar class so exe";
/// Text files that other programs obey when they find them.
pub const OBEYED: &str = "requirements.txt cmakelists.txt package.json composer.json tsconfig.json \
    policy.xml delegates.xml web.xml pom.xml";

/// No argument can name these, or anything in them.
pub const SYSTEM: &str = "/etc /proc /sys /dev /boot /run /bin /sbin /lib /lib32 /lib64 /libx32 \
    /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/share /usr/include \
    /usr/local/bin /usr/local/sbin /usr/local/lib /usr/local/lib64 /usr/local/libexec \
    /usr/local/share /usr/local/etc /var/log /var/run /var/mail /var/backups /var/spool/cron \
    /var/lib/dpkg /var/lib/rpm /var/lib/docker /var/lib/kubelet /var/lib/mysql /var/lib/postgresql";
/// Folders among those that hold users' files.
pub const NOT_SYSTEM: &str = "/dev/shm /run/media /run/user";
/// An application can be installed in a folder of its own below these.
pub const HOLDS_APPLICATIONS: &str = "/usr/share /usr/lib /usr/local/share /usr/local/lib";

/// No argument can name a file or folder of these names, or anything in it.
pub const SECRET_NAMES: &str = ".ssh .gnupg .aws .azure .kube .docker .config .git .hg .svn .pki \
    .password-store .mozilla keyrings .env .envrc .netrc .pgpass .my.cnf .npmrc .pypirc .gitconfig \
    .git-credentials .vault-token .htpasswd .htaccess .user.ini .profile .bashrc .bash_profile \
    .bash_history .zshrc .zsh_history";
/// Nor a file of these names.
pub const SECRET_FILES: &str = "id_rsa id_dsa id_ecdsa id_ed25519 authorized_keys \
    credentials credentials.json credentials.toml secrets.json secrets.yml secrets.yaml master.key \
    database.yml wp-config.php";
/// Private keys. `.key` is also a presentation's extension, so its contents decide.
pub const SECRET_TYPES: &str = "pem p12 pfx jks keystore kdbx";

/// Interpreters, and the letters of their options whose value is code. No name is looked for in that.
pub const CODE_OPTIONS: &[(&str, &str)] = &[
    ("sh bash dash ash zsh ksh python", "c"),
    ("perl", "eE"),
    ("ruby", "e"),
    ("node nodejs", "ep"),
    ("php", "r"),
];
/// These start the program that a later argument names.
pub const LAUNCHERS: &str = "env timeout nice ionice nohup setsid stdbuf taskset xvfb-run";
/// Tools that write the pages of `out.png` to `out-0.png` and so on.
pub const NUMBERS_PAGES: &str = "convert magick montage qpdf mutool";
/// Exit statuses other than 0 after which a tool's output is good.
pub const WARNINGS: &[(&str, i32)] = &[("qpdf", 3), ("ocrmypdf", 10)];
/// These expand `*.png` themselves.
pub const IMAGEMAGICK: &str = "convert magick mogrify montage identify composite gm";
/// Options whose value is a folder for the tool's own use, such as a profile.
pub const SCRATCH_OPTIONS: &str = "-env:UserInstallation --user-data-dir --disk-cache-dir \
    -Djava.io.tmpdir -Duser.home -Dpdfbox.fontcache --cache-dir";

/// Tools that write to no file which stands alone on their line.
pub const READS_ALL: &str = "pdfinfo pdffonts ffprobe identify vipsheader vipsthumbnail gs soffice \
    libreoffice pandoc mediainfo file cat head tail wc stat cmp cksum md5sum sha1sum sha256sum";
/// Tools that only read the first file on their line, if an argument follows it.
pub const READS_FIRST: &str = "pdftotext pdftoppm pdftocairo pdftops pdftohtml pdfimages \
    pdfseparate pdfunite tesseract convert magick vips ocrmypdf qpdf mutool cp";
/// Arguments that make one of those write to its first file.
pub const EDITS: &str = "mogrify --replace-input --empty";

/// The types that a tool writes beside its input's name, where its line does not say.
pub const DEFAULT_TYPES: &[(&str, &str)] = &[
    ("pdftotext", "txt"),
    ("pdftops pdf2ps dvips", "ps"),
    ("pdftohtml", "html"),
    ("ps2pdf dvipdfmx", "pdf"),
    ("pdflatex xelatex lualatex latex latexmk", "pdf dvi aux log toc lof lot out nav snm"),
];

pub fn lists(table: &str, word: &[u8]) -> bool {
    table.split(' ').any(|known| known.as_bytes() == word)
}

pub fn lists_in_any_case(table: &str, word: &[u8]) -> bool {
    table.split(' ').any(|known| known.as_bytes().eq_ignore_ascii_case(word))
}

/// The part of a name before its last dot, and the part after it.
pub fn split_extension(name: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memrchr(b'.', name) {
        Some(dot @ 1..) if !name[dot..].contains(&b'/') => (&name[..dot], &name[dot + 1..]),
        _ => (name, b""),
    }
}

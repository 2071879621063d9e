//! The `system` view: packaged programs and their public data.
//!
//! A view that is too tight makes tools exit 0 with wrong output, so these tables lean towards
//! whatever a distribution ships and holds no secret. A path that the host lacks is skipped, and a
//! last component that ends in `*` matches any ending.

/// Programs, libraries and their data.
#[rustfmt::skip]
pub const SOFTWARE: &[&str] = &[
    // Links on most hosts, and folders where /usr is split.
    "/bin", "/lib", "/lib64",
    "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/share",
    // Local builds. Their settings in /usr/local/etc and sources in /usr/local/src stay out.
    "/usr/local/bin", "/usr/local/lib", "/usr/local/lib64", "/usr/local/libexec",
    "/usr/local/share", "/usr/local/texlive",
];

/// Settings that change a tool's output, under `/etc`, and under a tool's own `PREFIX/etc`.
#[rustfmt::skip]
pub const SETTINGS: &[&str] = &[
    // The loader's index, and the links that choose between packages.
    "ld.so.cache", "ld-musl-x86_64.path", "ld-musl-aarch64.path", "alternatives",
    // Fonts, paper size, time zone and file types.
    "fonts", "papersize", "paperspecs", "localtime", "timezone", "mime.types", "magic",
    // Image tools. ImageMagick keeps the administrator's security policy here.
    "ImageMagick*", "GraphicsMagick*", "ghostscript", "gimp", "inkscape",
    // Office suites, browsers and PDF tools.
    "libreoffice", "chromium", "chromium.d", "xpdf*",
    // Typesetters and markup converters, with their catalogues.
    "texmf", "texlive", "groff", "xml", "sgml", "asciidoc*", "docutils*", "dblatex", "highlight",
    "enscript.cfg", "a2ps*", "LatexMk", "fop.conf*", "w3m", "lynx",
    // Runtimes.
    "java", "java-*", "crypto-policies", "perl", "python3.*", "matplotlibrc", "R", "mono",
    // Some runtimes do not start without OpenSSL's settings, or choose code by distribution.
    "ssl/openssl.cnf", "os-release",
];

/// Indexes and caches that packages build when they are installed.
#[rustfmt::skip]
pub const STATE: &[&str] = &[
    "/var/cache/fontconfig",
    "/var/lib/ghostscript", "/var/lib/texmf", "/var/lib/libreoffice", "/var/spool/libreoffice",
    "/var/lib/sgml-base", "/var/lib/aspell", "/var/lib/dictionaries-common",
];

/// Where applications and secrets live inside the paths above.
#[rustfmt::skip]
pub const HIDDEN: &[&str] = &[
    // Web roots, and web applications that are installed as packages.
    "/usr/share/nginx", "/usr/share/httpd", "/usr/share/apache2", "/usr/share/caddy",
    "/usr/share/webapps", "/usr/share/wordpress", "/usr/share/mediawiki", "/usr/share/nextcloud",
    "/usr/share/phpmyadmin", "/usr/share/roundcube", "/usr/share/redmine", "/usr/lib/cgi-bin",
    "/usr/local/share/nginx",
    // Keys.
    "/usr/lib/credstore", "/usr/lib/credstore.encrypted",
];

/// JMX passwords, inside each of Java's settings folders.
pub const HIDDEN_IN_JAVA_SETTINGS: &str = "management";

/// What `--network` adds: name lookup and CA certificates, but no private keys.
#[rustfmt::skip]
pub const NETWORK: &[&str] = &[
    "/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf",
    "/etc/services", "/etc/protocols",
    "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem", "/etc/pki/tls/certs",
    "/etc/pki/tls/cert.pem", "/etc/pki/ca-trust/extracted", "/etc/pki/java",
    "/etc/ca-certificates/extracted", "/var/lib/ca-certificates",
    // Bundles inside those folders, which may be links to anywhere.
    "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/certs/ca-bundle.crt",
    "/etc/ssl/certs/java/cacerts", "/etc/pki/tls/certs/ca-bundle.crt",
    // Where Debian's OpenSSL looks, and where its links end. The `minimal` view lacks them.
    "/usr/lib/ssl/certs", "/usr/lib/ssl/cert.pem", "/usr/share/ca-certificates",
    "/usr/local/share/ca-certificates",
];

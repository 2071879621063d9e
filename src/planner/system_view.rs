//! The `system` view: packaged programs and their public data.
//!
//! A view that is too tight makes tools exit 0 with wrong output, so these tables lean towards
//! whatever a distribution ships and holds no secret. A path that the host lacks is skipped, and a
//! `*` stands for any text.

/// Programs, libraries and their data, under `/`, `/usr` and `/usr/local`. Those under `/` are
/// links on most hosts. `etc`, `src` and `include` stay out.
pub const SOFTWARE: &[(&str, &[&str])] = &[
    ("/", &["bin", "sbin", "lib", "lib64"]),
    ("/usr", &["bin", "sbin", "lib", "lib64", "libexec", "share"]),
    ("/usr/local", &["bin", "sbin", "lib", "lib64", "libexec", "share", "texlive"]),
];

/// Where the host keeps [`SETTINGS`].
pub const SETTINGS_FOLDERS: [&str; 2] = ["/etc", "/usr/local/etc"];

/// Settings that change a tool's output, under `/etc`, and under a tool's own `PREFIX/etc`.
#[rustfmt::skip]
pub const SETTINGS: &[&str] = &[
    // The loader's index, and the links that choose between packages.
    "ld.so.cache", "ld-musl-x86_64.path", "ld-musl-aarch64.path", "alternatives",
    // Fonts, paper size, time zone, and the names of locales, colours and file types.
    "fonts", "papersize", "paperspecs", "localtime", "timezone", "locale.alias", "X11/rgb.txt",
    "mime.types", "magic",
    // Image tools. ImageMagick keeps the administrator's security policy here.
    "ImageMagick*", "GraphicsMagick*", "ghostscript", "gimp", "inkscape",
    // Office suites, browsers and PDF tools.
    "libreoffice", "chromium", "chromium.d", "xpdf*",
    // Typesetters and markup converters, with their catalogues.
    "texmf", "texlive", "groff", "xml", "sgml", "asciidoc*", "docutils*", "dblatex", "highlight",
    "enscript.cfg", "a2ps*", "LatexMk", "fop.conf*", "w3m", "lynx",
    // Runtimes. The rest of Perl's and R's settings can hold the passwords of package mirrors.
    "java", "java-*", "crypto-policies", "python3.*", "matplotlibrc", "mono",
    "perl/XML", "perl/sitecustomize.pl", "R/Renviron", "R/ldpaths", "R/Makeconf", "R/repositories",
    R_SITE_VARIABLES,
    // Some runtimes do not start without OpenSSL's settings, or choose code by distribution.
    "ssl/openssl.cnf", "os-release",
];

/// Administrators keep tokens in this file, so the job's copy has only [`R_LIBRARY_LINES`].
pub const R_SITE_VARIABLES: &str = "R/Renviron.site";
/// How the lines start that tell R where its packages are.
pub const R_LIBRARY_LINES: &[u8] = b"R_LIBS";

/// Indexes and caches that packages build when they are installed.
#[rustfmt::skip]
pub const STATE: &[&str] = &[
    "/var/cache/fontconfig", "/usr/local/var/cache/fontconfig",
    "/var/lib/ghostscript", "/var/lib/texmf", "/var/lib/libreoffice", "/var/spool/libreoffice",
    "/var/lib/sgml-base", "/var/lib/aspell", "/var/lib/dictionaries-common",
];

/// The processors and their NUMA nodes. Encoders size their thread pools by these, and the number
/// of threads changes their output.
pub const HARDWARE: &[&str] = &["/sys/devices/system"];

/// Where applications and secrets live inside a shown folder, by that folder's name.
#[rustfmt::skip]
pub const HIDDEN: &[(&str, &[&str])] = &[
    ("share", &[
        // Web roots, and web applications that are installed as packages.
        "nginx", "httpd", "apache2", "caddy", "webapps", "wordpress", "mediawiki", "nextcloud",
        "phpmyadmin", "roundcube", "redmine",
        // Definitions of services, and defaults for `/etc`.
        "containers/systemd", "factory",
    ]),
    ("lib", &[
        "cgi-bin",
        // Keys, and network profiles with their passwords.
        "credstore", "credstore.encrypted", "netplan", "NetworkManager/system-connections",
        // Files that set variables for services and runtimes.
        "systemd", "environment.d", "R/etc/Renviron.site", "R/etc/Rprofile.site",
        "node_modules/npm/npmrc",
    ]),
    ("lib64", &["R/etc/Renviron.site", "R/etc/Rprofile.site"]),
];

/// Secrets inside a folder of [`SETTINGS`]: JMX passwords, and the token that enrols a browser.
pub const HIDDEN_IN_SETTINGS: &[(&str, &str)] =
    &[("java-*", "management"), ("chromium", "policies/enrollment")];

/// Of the folders above, those that need no hiding while they hold only links and these files.
pub const STOCK: &[(&str, &str)] =
    &[("environment.d", ""), ("management", "management.properties jmxremote.access *.template")];

/// What `--network` adds, with the lines of `/etc/hosts`: name lookup and CA certificates, but no
/// private keys.
#[rustfmt::skip]
pub const NETWORK: &[&str] = &[
    "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/host.conf", "/etc/gai.conf",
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

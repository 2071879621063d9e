//! All that the `system` view takes from the caller's environment and home folder: what steers a
//! document tool and holds no secret. `SECURITY.md` lists the same, and a test compares the two.
//!
//! Lists are words with spaces between them, and a `*` stands for any text. Variables are named one
//! by one where a family is open to anything: people pass secrets through ssh as `LC_NAME`.

/// The locale. None of these is inherited if the policy or the command sets `LANG`.
pub const LOCALE: &str = "LANG LANGUAGE LC_ALL LC_ADDRESS LC_COLLATE LC_CTYPE LC_IDENTIFICATION \
    LC_MEASUREMENT LC_MESSAGES LC_MONETARY LC_NAME LC_NUMERIC LC_PAPER LC_TELEPHONE LC_TIME";

/// Variables that are passed as they are.
#[rustfmt::skip]
pub const VALUES: &[&str] = &[
    LOCALE,
    // Paper, and the date that is written into documents.
    "PAPERSIZE SOURCE_DATE_EPOCH FORCE_SOURCE_DATE",
    // How fonts are chosen and drawn.
    "FC_LANG FREETYPE_PROPERTIES PANGOCAIRO_BACKEND PANGO_LANGUAGE",
    // Thread counts.
    "OMP_NUM_THREADS OMP_THREAD_LIMIT OMP_DYNAMIC OMP_WAIT_POLICY OMP_STACKSIZE GOMP_SPINCOUNT \
     OMP_SCHEDULE OMP_NESTED OMP_MAX_ACTIVE_LEVELS OMP_PROC_BIND OMP_PLACES VIPS_MIN_STACK_SIZE \
     OPENBLAS_NUM_THREADS MKL_NUM_THREADS BLIS_NUM_THREADS NUMEXPR_NUM_THREADS RAYON_NUM_THREADS \
     GOMAXPROCS UV_THREADPOOL_SIZE VIPS_CONCURRENCY VIPS_MAX_THREADS MAX_CONCURRENCY",
    // The choice of vector code, which changes rounding.
    "OPENBLAS_CORETYPE DOTPRODUCT VIPS_NOVECTOR JSIMD_FORCENONE",
    // Tools' own limits and hardening switches.
    "MAGICK_*_LIMIT MAGICK_LIMIT_* VIPS_BLOCK_UNTRUSTED VIPS_DISC_THRESHOLD VIPS_PIPE_READ_LIMIT \
     JPEGMEM OPENCV_IO_MAX_IMAGE_* openin_any openout_any shell_escape shell_escape_commands \
     MAGICK_SHRED_PASSES MAGICK_SYNCHRONIZE PYTHONSAFEPATH PYTHONNOUSERSITE",
    // Defaults of single tools.
    "GS_DEVICE MAGICK_PRECISION MAGICK_OCL_DEVICE VIPS_WARNING GROFF_ENCODING GROFF_TYPESETTER \
     max_print_line error_line half_error_line QPDF_ZOPFLI MPLBACKEND QT_QPA_PLATFORM \
     SAL_USE_VCLPLUGIN SAL_DISABLE_OPENCL SAL_DISABLESKIA SAL_NON_APPLICATION_FONT_USE \
     GROFF_NO_SGR GROFF_SGR QPDF_CRYPTO_PROVIDER POSIXLY_CORRECT",
    // The sizes of TeX's tables, which large documents outgrow.
    "main_memory extra_mem_top extra_mem_bot font_mem_size font_max buf_size pool_size save_size \
     stack_size hash_extra max_strings nest_size param_size max_in_open expand_depth",
    // How runtimes encode text and order it.
    "PYTHONIOENCODING PYTHONUTF8 PYTHONHASHSEED PERL_UNICODE DOTNET_SYSTEM_GLOBALIZATION_INVARIANT",
    // Where conda's wrapper scripts look for their programs. The folder is not shown for this.
    "CONDA_PREFIX",
];

/// Variables that hold options, of which any may be a password. Only the listed ones are passed.
#[rustfmt::skip]
pub const OPTIONS: &[(&str, &str)] = &[
    // Every `-d` option is a number or a switch.
    ("GS_OPTIONS", "-d* -r* -q -P- -sPAPERSIZE=* -sDEFAULTPAPERSIZE=* -sDEVICE=* -sSUBSTFONT=* \
                    -sColorConversionStrategy=* -sProcessColorModel=*"),
    ("JAVA_TOOL_OPTIONS", JAVA_OPTIONS), ("JDK_JAVA_OPTIONS", JAVA_OPTIONS), ("_JAVA_OPTIONS", JAVA_OPTIONS),
];
const JAVA_OPTIONS: &str = "-Duser.language=* -Duser.country=* -Duser.region=* -Duser.timezone=* \
    -Dfile.encoding=* -Dstdout.encoding=* -Dsun.jnu.encoding=* -Djava.locale.providers=* \
    -Djava.awt.headless=* -Dsun.java2d.* -Djdk.xml.* -Djavax.xml.accessExternal* \
    -Dline.separator=* -Xss*";

/// Which of a folder's files are a tool's data. Nothing else in the folder is shown.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Data {
    /// Their paths, from the folder or from its own name. One in lower case fits any letter case.
    /// One that ends in `/` is a folder with all that it holds.
    pub names: &'static [&'static str],
    /// More, which in an application's folder or a home could be something else, and stay out there.
    pub doubtful: &'static str,
    /// Whether `names` count in every subfolder.
    pub deep: bool,
    /// How these files name others.
    pub mentions: Mentions,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mentions {
    Nothing,
    /// fontconfig's `<dir>` and `<include>`.
    FontFolders,
    /// The absolute paths of fonts, in the files with these names.
    FontFiles(&'static str),
}

const fn named(names: &'static [&'static str]) -> Data {
    Data { names, doubtful: "", deep: false, mentions: Mentions::Nothing }
}

pub const FONT_FILES: &str = "*.ttf *.otf *.ttc *.otc *.otb *.pfa *.pfb *.t1 *.gsf *.cff *.afm \
    *.pfm *.pcf *.pcf.gz *.bdf *.woff *.woff2 *.dfont fonts.dir fonts.scale fonts.alias .uuid";
const MAGICK_FILES: &str = "policy.xml delegates.xml type*.xml colors.xml configure.xml coder.xml \
    log.xml magic.xml mime.xml locale.xml english.xml thresholds.xml quantization-table.xml *.mgk";
const TEX_FILES: &str = "*.sty *.cls *.clo *.def *.fd *.ldf *.bst *.bbx *.cbx *.lbx *.ist *.tfm \
    *.vf *.enc *.fmt texmf.cnf ls-R";

pub const FONTS: Data = Data { deep: true, ..named(&[FONT_FILES]) };
pub const FONT_CACHE: Data = named(&["*.cache-7 *.cache-8 *.cache-9 *.cache-1* CACHEDIR.TAG"]);
/// fontconfig reads `fonts.conf`, and of a folder the files whose names start with a digit.
pub const FONT_SETTINGS: Data = Data {
    mentions: Mentions::FontFolders,
    ..named(&["fonts.conf local.conf fonts.dtd conf.d/*.conf 0*.conf 1*.conf 2*.conf 3*.conf \
               4*.conf 5*.conf 6*.conf 7*.conf 8*.conf 9*.conf"])
};
pub const MAGICK: Data = Data {
    mentions: Mentions::FontFiles("type*.xml type*.mgk"),
    ..named(&[MAGICK_FILES, FONT_FILES])
};
const MAGICK_INSTALLATION: Data = Data {
    names: &[
        MAGICK_FILES,
        "etc/ImageMagick*/ lib/ImageMagick*/ lib/libMagick* share/ImageMagick*/",
    ],
    ..MAGICK
};
const MAGICK_MODULES: Data = Data { doubtful: "*.so *.la", ..named(&[]) };
const GHOSTSCRIPT: Data = Data {
    doubtful: "*.ps *.upp *.ppd",
    mentions: Mentions::FontFiles("Fontmap* cidfmap FAPI*map"),
    ..named(&[
        FONT_FILES,
        "Fontmap* cidfmap FAPI*map xlatmap gs_*.ps pdf_*.ps PDF*_def.ps *.icc \
               Resource/ Init/ Font/ CMap/ CIDFont/ CIDFSubst/ iccprofiles/",
    ])
};
const TESSERACT: Data = named(&[
    "*.traineddata *.user-words *.user-patterns pdf.ttf script/*.traineddata tessconfigs/ \
     configs/alto configs/digits configs/get.images configs/hocr configs/lstmbox configs/makebox \
     configs/page configs/pdf configs/quiet configs/tsv configs/txt configs/unlv \
     configs/wordstrbox",
    "tessdata*/*.traineddata tessdata*/pdf.ttf tessdata*/configs/ tessdata*/tessconfigs/",
]);
const TEX_TREE: Data = named(&[
    TEX_FILES,
    "tex/ fonts/ bibtex/ web2c/ dvips/ dvipdfmx/ makeindex/ metafont/ metapost/",
]);
const TEX_INPUTS: Data = Data {
    doubtful: "*.tex *.cfg *.bib *.lua *.map *.pdf *.eps *.png *.jpg *.jpeg",
    ..named(&[TEX_FILES, FONT_FILES])
};
/// For a folder that ends in `//`.
pub const TEX_INPUTS_DEEP: Data = Data { deep: true, ..TEX_INPUTS };
const PANDOC: Data = named(&[
    "reference.* *.csl epub.css abbreviations init.lua templates/ filters/ defaults/ metadata/ \
     csl/ translations/ custom/",
]);
const GROFF: Data = named(&["*.tmac tmac.* troffrc* *.local devps/ devpdf/ devutf8/ devhtml/"]);
const LOCALES: Data = named(&["locale-archive */LC_* */LC_MESSAGES/SYS_LC_MESSAGES"]);
const TIME_ZONES: Data = named(&["UTC posixrules tzdata.zi Africa/ America/ Antarctica/ Asia/ \
                                      Atlantic/ Australia/ Etc/ Europe/ Indian/ Pacific/"]);
const PLOT_SETTINGS: Data = named(&["matplotlibrc *.mplstyle"]);
const COLOUR_PROFILES: Data = Data { deep: true, ..named(&["*.icc *.icm"]) };
const DICTIONARIES: Data = named(&["*.dic *.aff"]);
const PRESETS: Data = named(&["*.ffpreset *.avpreset"]);
const FILE_TYPES: Data = named(&["*.mgc mime.cache"]);
/// For a path that names one file.
pub const ONE_FILE: Data = named(&[]);

/// How a variable spells its paths.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    /// One file or folder.
    Path,
    /// Paths with `:` between them.
    List,
    /// A list whose folders hold the data in this subfolder.
    ListAbove(&'static str),
    /// Paths or `file://` addresses, with spaces between them.
    Addresses,
    /// A list that may hold `~`, `!!`, `//` and braces.
    Tex,
    /// An absolute path, after an optional `:`, or else a name: see [`NAMES`].
    Name,
}

/// Variables that name data. They are passed, and the data is shown.
#[rustfmt::skip]
pub const PATHS: &[(&str, Syntax, &Data)] = &[
    // Locale, time zone and paper.
    ("LOCPATH", Syntax::List, &LOCALES),
    ("LOCALE_ARCHIVE LOCALE_ARCHIVE_2_27 PAPERCONF", Syntax::Path, &ONE_FILE),
    ("TZ", Syntax::Name, &ONE_FILE),
    ("TZDIR", Syntax::Path, &TIME_ZONES),
    // Fonts.
    ("FONTCONFIG_FILE", Syntax::Name, &FONT_SETTINGS),
    ("FONTCONFIG_PATH", Syntax::List, &FONT_SETTINGS),
    ("XDG_DATA_DIRS", Syntax::ListAbove("fonts"), &FONTS),
    ("GS_FONTPATH GDFONTPATH DOTFONTPATH TYPST_FONT_PATHS QT_QPA_FONTDIR JAVA_FONTS SAL_FONTPATH",
     Syntax::List, &FONTS),
    // Images, PostScript, OCR and video.
    ("MAGICK_CONFIGURE_PATH MAGICK_FONT_PATH MAGICK_FONT", Syntax::List, &MAGICK),
    ("MAGICK_HOME", Syntax::Path, &MAGICK_INSTALLATION),
    ("MAGICK_CODER_MODULE_PATH MAGICK_CODER_FILTER_PATH MAGICK_FILTER_MODULE_PATH", Syntax::List, &MAGICK_MODULES),
    ("GS_LIB", Syntax::List, &GHOSTSCRIPT),
    ("TESSDATA_PREFIX", Syntax::Path, &TESSERACT),
    ("EXIFTOOL_HOME", Syntax::Path, &named(&[".ExifTool_config"])),
    ("FFMPEG_DATADIR", Syntax::Path, &PRESETS),
    // Typesetters.
    ("TEXMF TEXMFHOME TEXMFLOCAL TEXMFCONFIG TEXMFDIST TEXMFMAIN TEXMFSYSCONFIG TEXMFSYSVAR \
      TEXMFAUXTREES TEXMFCNF", Syntax::Tex, &TEX_TREE),
    ("TEXINPUTS LUAINPUTS BIBINPUTS BSTINPUTS INDEXSTYLE TEXFORMATS TEXFONTS TEXFONTMAPS TFMFONTS \
      VFFONTS T1FONTS ENCFONTS TTFONTS OPENTYPEFONTS OSFONTDIR \
      TEXINPUTS_latex TEXINPUTS_pdflatex TEXINPUTS_xelatex TEXINPUTS_lualatex", Syntax::Tex, &TEX_INPUTS),
    ("GROFF_FONT_PATH GROFF_TMAC_PATH", Syntax::List, &GROFF),
    ("XML_CATALOG_FILES", Syntax::Addresses, &ONE_FILE),
    ("SGML_CATALOG_FILES", Syntax::List, &ONE_FILE),
    // Hyphenation, plots and file types.
    ("DICPATH", Syntax::List, &DICTIONARIES),
    ("MATPLOTLIBRC", Syntax::Path, &PLOT_SETTINGS),
    ("MAGIC", Syntax::List, &FILE_TYPES),
];

/// Variables that name a file in the folders of another variable.
pub const NAMES: &[(&str, &str, &Data)] =
    &[("TZ", "TZDIR", &ONE_FILE), ("FONTCONFIG_FILE", "FONTCONFIG_PATH", &FONT_SETTINGS)];

/// Variables that move a folder of the home, and that folder. Tools write there, so the job does not
/// get them: it finds the caller's data in the usual place.
#[rustfmt::skip]
pub const MOVED: &[(&str, &str)] = &[
    ("XDG_DATA_HOME", ".local/share"), ("XDG_CONFIG_HOME", ".config"), ("XDG_CACHE_HOME", ".cache"),
    ("MPLCONFIGDIR", ".config/matplotlib"), TEX_CACHE,
];
/// Its usual place depends on TeX's release, so the job gets this variable, with the place below.
pub const TEX_CACHE: (&str, &str) = ("TEXMFVAR", ".texmf-var");

/// Paths in the caller's home. The job's home gets a link to the data of each.
#[rustfmt::skip]
pub const HOME_PATHS: &[(&str, &Data)] = &[
    // Fonts. Their cache is `FONT_CACHE`.
    (".fonts .local/share/fonts .config/libreoffice/4/user/fonts", &FONTS),
    (".fonts.conf .fonts.conf.d .config/fontconfig", &FONT_SETTINGS),
    // Paper, colour and file types.
    (".config/papersize .config/paperspecs .mime.types .magic .magic.mgc", &ONE_FILE),
    (".color/icc .local/share/icc", &COLOUR_PROFILES),
    // Images, PDF and video.
    (".magick .config/ImageMagick .local/share/ImageMagick", &MAGICK),
    (".ExifTool_config .xpdfrc", &ONE_FILE),
    (".ffmpeg", &PRESETS),
    (".config/matplotlib/matplotlibrc .config/matplotlib/stylelib", &PLOT_SETTINGS),
    // Typesetters. The rest of `texmf-var` is a cache that TeX must be able to write.
    ("texmf .texlive*/texmf-config", &TEX_TREE),
    (".texlive*/texmf-var/fonts/map .texmf-var/fonts/map", &Data { deep: true, ..named(&["*.map"]) }),
    (".pandoc .local/share/pandoc", &PANDOC),
];

/// Whether `name` fits one of the patterns of `list`.
pub fn lists(list: &str, name: &[u8]) -> bool {
    list.split_ascii_whitespace().any(|pattern| crate::planner::view::matches(pattern, name))
}

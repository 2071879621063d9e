//! For `explain`: what the caller has and the job does not.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::HostFiles;
use super::home::CallersHome;
use crate::planner::environment::table;
use crate::planner::{HOME, Mount, Program};
use crate::policy::View;

/// Variables that steer loaders, runtimes and document tools, but can hold secrets or name code.
const LIKELY: &str = "LD_* GCONV_PATH GLIBC_TUNABLES MALLOC_* OPENSSL_* PYTHON* VIRTUAL_ENV JAVA_* \
    JDK_* _JAVA_* CLASSPATH NODE_* PERL* RUBY* GEM_* BUNDLE_* R_* DOTNET_* MONO_* PHP* LUA_* \
    MAGICK* GS_* TESS* VIPS* TEX* FC_* FONTCONFIG* OMP_* SAL_* UNO_* QT_* GDK_* GIO_* XML_* SGML_* \
    PANDOC* POPPLER* QPDF* FFMPEG* AV_LOG_* PUPPETEER_* CHROM* DISPLAY";
/// Every shell has these, and the job has its own or needs none.
const ROUTINE: &str = "PATH HOME TMPDIR PWD OLDPWD SHELL SHLVL TERM USER LOGNAME HOSTNAME MAIL _";
const MAX_SCANNED_BYTES: u64 = 256 << 20;
/// A shorter name turns up in any program by chance.
const MIN_SCANNED_NAME: usize = 4;

impl HostFiles {
    /// The names of the caller's variables that the job does not get in full, and that are known
    /// to steer tools or are spelled out in the program.
    pub fn withheld_variables(&self, program: &Program) -> BTreeSet<String> {
        let mut code = Vec::new();
        for file in program.executables.iter().filter_map(|path| File::open(path).ok()) {
            let _ = file.take(MAX_SCANNED_BYTES).read_to_end(&mut code);
        }
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        let is_in_code = |name: &[u8]| {
            memchr::memmem::find_iter(&code, name).any(|at| {
                !code[..at].last().is_some_and(is_in_name)
                    && !code.get(at + name.len()).is_some_and(is_in_name)
            })
        };
        let matters = |name: &[u8]| {
            let is_moved = table::MOVED.iter().any(|(moved, _)| moved.as_bytes() == name);
            let paths = table::PATHS.iter().map(|(names, ..)| names);
            let mut known = table::VALUES.iter().chain(paths).chain([&LIKELY]);
            match is_moved {
                true => self.kind == View::Minimal,
                false if table::lists(ROUTINE, name) => false,
                false => {
                    known.any(|list| table::lists(list, name))
                        || name.len() >= MIN_SCANNED_NAME && is_in_code(name)
                }
            }
        };
        std::env::vars_os()
            .filter(|(name, value)| match self.environment.get(name) {
                Some(ours) => ours != value && table::OPTIONS.iter().any(|(it, _)| name == it),
                // The default is the same.
                None => name != "LANG" || value != "C.UTF-8",
            })
            .filter(|(name, _)| matters(name.as_bytes()))
            .map(|(name, _)| name.to_string_lossy().into())
            .collect()
    }

    /// The caller's counterparts of those `paths` that are in the job's home and were not put there.
    pub fn withheld_from_home<'a>(
        &self,
        own: &[Mount],
        paths: impl Iterator<Item = &'a Path>,
    ) -> Vec<PathBuf> {
        let home = CallersHome::current();
        let is_skeleton = |path: &Path| {
            table::MOVED.iter().any(|(_, moved)| Path::new(moved).starts_with(path))
                || self.home_links.keys().any(|link| link.starts_with(path))
        };
        let withheld = |asked: &Path| {
            let path = asked.strip_prefix(HOME).ok()?;
            let theirs = home.on_host(path)?;
            let real = theirs.canonicalize().ok()?;
            let is_linked = path.ancestors().any(|link| self.home_links.contains_key(link));
            let is_given =
                is_linked && self.view.covers(&real) || own.iter().any(|mount| mount.path == asked);
            let has_detour = path.iter().any(|part| part == "..");
            (!is_given && !has_detour && !is_skeleton(path)).then_some(theirs)
        };
        let mut found: Vec<_> = paths.filter_map(withheld).collect();
        found.sort();
        found.dedup_by(|below, above| below.starts_with(above));
        found
    }
}

//! The fonts and further settings that a settings file names.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::planner::environment::table::{self, Data, FONT_FILES, FONT_SETTINGS, FONTS, Mentions};
use crate::planner::view::if_present;

/// Real settings files are a few kilobytes, and a list of thousands of fonts a megabyte.
const MAX_BYTES: u64 = 8 << 20;

/// What `file` names, by absolute path, or else relative to the home folder.
pub fn read(file: &Path, kind: &Mentions) -> io::Result<Vec<(PathBuf, &'static Data)>> {
    let name = file.file_name().unwrap_or_default().as_bytes();
    let mut text = Vec::with_capacity(8 << 10);
    let is_read = match kind {
        Mentions::Nothing => false,
        Mentions::FontFolders => true,
        Mentions::FontFiles(names) => table::lists(names, name),
    };
    if is_read && let Some(opened) = if_present(File::open(file))? {
        opened.take(MAX_BYTES).read_to_end(&mut text)?;
    }
    Ok(match kind {
        Mentions::FontFolders => font_folders(file, &String::from_utf8_lossy(&text)),
        _ => text
            .split(|byte| b"\"'()\n".contains(byte))
            .filter(|word| word.starts_with(b"/"))
            .filter(|word| table::lists(FONT_FILES, &word.to_ascii_lowercase()))
            .map(|word| (OsStr::from_bytes(word).into(), &FONTS))
            .collect(),
    })
}

/// fontconfig skips a file that is not well-formed, so such a file names nothing.
fn font_folders(file: &Path, text: &str) -> Vec<(PathBuf, &'static Data)> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let Ok(document) = roxmltree::Document::parse_with_options(text, options) else {
        return Vec::new();
    };
    let named = |node: roxmltree::Node<'_, '_>| {
        let (data, xdg_folder) = match node.tag_name().name() {
            "dir" | "remap-dir" => (&FONTS, ".local/share"),
            "include" => (&FONT_SETTINGS, ".config"),
            _ => return None,
        };
        let path = Path::new(node.text()?.trim());
        let path = match (node.attribute("prefix"), path.strip_prefix("~")) {
            (Some("xdg"), _) => Path::new(xdg_folder).join(path),
            (_, Ok(in_home)) => in_home.into(),
            (Some("relative"), _) => file.with_file_name(path),
            _ if path.is_absolute() || *data == FONT_SETTINGS => file.with_file_name(path),
            // It is in the job's own folder.
            _ => return None,
        };
        Some((path, data))
    };
    document.root_element().children().filter_map(named).collect()
}

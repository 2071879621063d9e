//! Finds the texts on a command line that may be paths, as tools spell them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::tables::{self, lists};

const MAX_PATH_BYTES: usize = 4096;
/// How many prefixes, suffixes and lists may lie around a name.
const MAX_WRAPPINGS: usize = 6;

/// How surely a text is meant as a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A piece of a longer text, or a text that has another reading.
    Piece,
    /// The value of some option.
    Value,
    /// It stands alone, or is the value of an option such as `--output`.
    Operand,
    /// A folder for the tool's own use.
    Scratch,
}

/// What follows from a text's place on the line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub role: Role,
    /// The tool is known not to write to it.
    pub is_read_only: bool,
    /// The tool reads all files that match it.
    pub expands: bool,
    pub list: Option<List>,
}

/// A file that the line says holds more names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum List {
    Arguments,
    /// For ffmpeg's `-f concat`.
    Concat,
}

impl Place {
    pub const PIECE: Self = Self::of(Role::Piece);

    pub const fn of(role: Role) -> Self {
        Self { role, is_read_only: false, expands: false, list: None }
    }
}

pub trait Host {
    /// Whether a file or folder has just this name.
    fn has(&self, path: &Path) -> bool;
    fn mention(&mut self, path: &Path, place: Place);
}

pub fn as_path(text: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(text))
}

fn is_option(word: &[u8]) -> bool {
    word.len() > 1 && word[0] == b'-'
}

fn is_for_output(option: &[u8]) -> bool {
    let option = option.to_ascii_lowercase();
    let holds = |part: &str| memchr::memmem::find(&option, part.as_bytes()).is_some();
    is_option(&option)
        && option != b"-layout"
        && (option == b"-o"
            || ["out", "prefix", "jobname", "dest", "print-to"].into_iter().any(holds))
}

fn role_after(option: &[u8]) -> Role {
    match option {
        _ if lists(tables::SCRATCH_OPTIONS, option) => Role::Scratch,
        _ if is_for_output(option) || !is_option(option) || option == b"--" => Role::Operand,
        _ => Role::Value,
    }
}

/// For an interpreter, such as `/usr/bin/python3.11`: the letters of its options that take code.
fn code_letters(program: &[u8]) -> Option<&'static [u8]> {
    let name = as_path(program).file_name()?.to_str()?;
    let name = name.trim_end_matches(|end: char| end.is_ascii_digit() || end == '.');
    let found = tables::CODE_OPTIONS.iter().find(|(names, _)| lists(names, name.as_bytes()));
    found.map(|(_, letters)| letters.as_bytes())
}

pub fn read(tool: &[u8], arguments: &[OsString], host: &mut impl Host) {
    let words = Vec::from_iter(arguments.iter().map(|word| word.as_bytes()));
    let edits = words.iter().any(|word| lists(tables::EDITS, word));
    let is_ffmpeg = lists("ffmpeg ffprobe", tool);
    let started = words.iter().copied().filter(|_| lists(tables::LAUNCHERS, tool));
    let code_letters = [tool].into_iter().chain(started).find_map(code_letters).unwrap_or_default();
    let (mut has_seen_file, mut is_concat, mut is_past_options) = (false, false, false);
    for (at, word) in words.iter().enumerate() {
        let before = |back: usize| at.checked_sub(back).map_or(&b""[..], |at| words[at]);
        let (previous, is_last) = (before(1), at + 1 == words.len());
        if let [b'-', options @ .., last] = previous
            && options.len() < 4
            && options.iter().all(u8::is_ascii_alphabetic)
            && code_letters.contains(last)
        {
            continue;
        }
        let is_input = is_ffmpeg && previous == b"-i";
        let is_text = previous == b"-comment" || before(2) == b"-annotate";
        if is_text && !word.starts_with(b"@") {
            continue;
        }
        let is_first = !has_seen_file && !is_last && lists(tables::READS_FIRST, tool);
        let stands_alone = !is_option(word) && !is_for_output(previous) && !edits;
        // Such as `draw` in `mutool draw`, or the size in `vips thumbnail a.pdf b.png 400`.
        let is_word = (at == 0 && !is_last || word.iter().all(u8::is_ascii_digit))
            && !is_for_output(previous);
        let place = Place {
            role: match role_after(previous) {
                _ if is_text => Role::Piece,
                _ if is_word && !word.contains(&b'/') => Role::Value,
                role if is_last => role.max(Role::Operand),
                role => role,
            },
            is_read_only: is_input || stands_alone && (is_first || lists(tables::READS_ALL, tool)),
            expands: is_input || !is_text && lists(tables::IMAGEMAGICK, tool),
            list: (is_input && is_concat).then_some(List::Concat),
        };
        is_concat = !is_input && (is_concat || previous == b"-f" && *word == b"concat");
        has_seen_file |= is_first && (*word == b"-" || host.has(as_path(word)));
        let mut reader = Reader { host, follows_lists: !is_text };
        if tool == b"gs" && word.contains(&b'(') {
            // PostScript has its strings in brackets.
            let strings = word.split(|byte| *byte == b'(').skip(1);
            strings
                .flat_map(|rest| rest.split(|byte| *byte == b')').next())
                .for_each(|text| reader.piece(text));
        }
        if is_past_options && is_option(word) {
            reader.mention(word, Place::of(Role::Operand));
        }
        is_past_options |= *word == b"--";
        reader.argument(word, place, is_option(previous));
    }
}

struct Reader<'a, H> {
    host: &'a mut H,
    follows_lists: bool,
}

impl<H: Host> Reader<'_, H> {
    fn argument(&mut self, word: &[u8], place: Place, is_value: bool) {
        if !is_option(word) || self.host.has(as_path(word)) {
            return self.name(word, place, is_value, MAX_WRAPPINGS);
        }
        let equals = memchr::memchr(b'=', word);
        if let Some(at) = equals {
            self.name(&word[at + 1..], Place::of(role_after(&word[..at])), true, MAX_WRAPPINGS);
        }
        let (option, attached) = word.split_at(2);
        // Without a dot or slash, `-opw` is an option and no output named `pw`.
        let is_path = attached.iter().any(|byte| b"./".contains(byte));
        match option {
            b"--" => {}
            b"-o" | b"-O" if is_path && equals.is_none() => {
                self.name(attached, Place::of(Role::Operand), false, MAX_WRAPPINGS);
            }
            _ if attached.starts_with(b"/") || self.host.has(as_path(attached)) => {
                self.mention(attached, Place::of(Role::Value));
            }
            b"-o" => self.mention(attached, Place::of(Role::Value)),
            _ if equals.is_none() => self.piece(attached),
            _ => {}
        }
    }

    /// A text that is a file's name is read in no other way.
    fn name(&mut self, text: &[u8], place: Place, may_be_list: bool, depth: usize) {
        if depth == 0 || self.host.has(as_path(text)) {
            return self.mention(text, place);
        }
        let scheme = text.iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        let (inner, inner_place) = match (text.split_at(scheme), text) {
            ((b"file", [b':', b'/', b'/', url @ ..]), _) => {
                let url = url.strip_prefix(b"localhost").unwrap_or(url);
                let path = url.split(|byte| b"?#".contains(byte)).next().unwrap_or(url);
                let decoded = Vec::from_iter(percent_encoding::percent_decode(path));
                // Many callers forget to encode.
                let is_raw = !self.host.has(as_path(&decoded)) && self.host.has(as_path(url));
                return self.mention(if is_raw { url } else { &decoded }, place);
            }
            ((_, [b':', b'/', b'/', ..]), _) => return,
            (_, [b'@', list @ ..]) => {
                let kind =
                    (self.follows_lists && depth == MAX_WRAPPINGS).then_some(List::Arguments);
                (Some(list), Place { list: kind, ..place })
            }
            (([_, ..], [b':', rest @ ..]), _) => {
                // What follows `label:` or `caption:` is text, unless it starts with `@`.
                let is_text = lists("label caption pango", &text[..scheme]);
                (Some(rest).filter(|rest| !is_text || rest.starts_with(b"@")), place)
            }
            (_, [.., b']']) => (memchr::memrchr(b'[', text).map(|at| &text[..at]), place),
            _ => (None, place),
        };
        // `png:out/a` hardly means a folder named `png:out`.
        let is_prefixed = inner.is_some() && text.contains(&b'/') && !text.ends_with(b"]");
        self.mention(text, if is_prefixed { Place::PIECE } else { place });
        if let Some(inner) = inner {
            self.name(inner, inner_place, may_be_list || text.starts_with(b"concat:"), depth - 1);
        }
        let is_found = inner.is_some_and(|inner| self.host.has(as_path(inner)));
        if !is_found && (may_be_list || text.contains(&b'=')) {
            let pieces = split(text, b",;:|=[]");
            pieces
                .iter()
                .filter(|piece| **piece != text)
                .for_each(|piece| self.piece(piece.trim_ascii()));
        }
    }

    fn piece(&mut self, text: &[u8]) {
        let is_number = text.iter().all(|byte| byte.is_ascii_digit() || b"./-".contains(byte));
        if !is_number && text.iter().any(|byte| b"./".contains(byte)) {
            self.mention(text, Place::PIECE);
        }
    }

    fn mention(&mut self, text: &[u8], place: Place) {
        if !text.is_empty() && text != b"-" && text.len() < MAX_PATH_BYTES && !text.contains(&0) {
            self.host.mention(as_path(text), place);
        }
    }
}

/// Splits at `separators` outside quotes. Filters nest their escapes, so any number of backslashes
/// is one escape.
pub fn split(text: &[u8], separators: &[u8]) -> Vec<Vec<u8>> {
    let (mut pieces, mut piece) = (Vec::new(), Vec::new());
    let (mut quote, mut is_escaped) = (None, false);
    for &byte in text {
        match byte {
            b'\\' => {}
            _ if is_escaped => piece.push(byte),
            _ if quote == Some(byte) => quote = None,
            b'\'' | b'"' if quote.is_none() => quote = Some(byte),
            _ if quote.is_none() && separators.contains(&byte) => {
                pieces.push(std::mem::take(&mut piece));
            }
            _ => piece.push(byte),
        }
        is_escaped = byte == b'\\';
    }
    pieces.push(piece);
    pieces.retain(|piece| !piece.is_empty());
    pieces
}

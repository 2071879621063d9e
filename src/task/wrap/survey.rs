//! What a command line names on the host, and so what its job is given.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::WrapOptions;
use super::claim::{Asked, types_asked_for};
use super::mirror::Mirror;
use super::pattern::Pattern;
use super::reach::{Reach, Way};
use super::words::{self, Host, List, Place, Role, as_path};
use crate::error::Context;
use crate::task::usage;
use crate::task::wire::Text;
use crate::workspace::Glob;
use crate::{ErrorKind, Result};

const MAX_LIST_BYTES: u64 = 4 << 20;

/// A path that the line names.
#[derive(Debug)]
pub struct Named {
    /// The real folder that `rest` is in.
    pub folder: PathBuf,
    pub rest: PathBuf,
    pub role: Role,
    pub found: Found,
    pub pattern: Option<Pattern>,
    pub is_read_only: bool,
}

#[derive(Debug)]
pub enum Found {
    Nothing,
    Folder,
    File(Metadata),
    /// A link to a file, which the tool may put a file in place of.
    Link,
    Withheld,
}

#[derive(Debug)]
pub struct Survey {
    pub directory: PathBuf,
    pub reach: Reach,
    /// By real path.
    pub named: BTreeMap<PathBuf, Named>,
    pub asked: Vec<Asked>,
    /// The extensions that the line asks for, as in `-png` or `--convert-to pdf`.
    pub types: BTreeSet<Vec<u8>>,
    pub withheld: Option<String>,
    /// The folders that the tool finds empty, but for what is named in them.
    pub folders: BTreeSet<PathBuf>,
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// What the tool reaches by an absolute path.
    absolute: BTreeSet<PathBuf>,
    /// What `--input` adds.
    pub added: BTreeSet<PathBuf>,
    pub tool: Vec<u8>,
    is_in_list: bool,
}

impl Survey {
    pub fn new(command: &[OsString], directory: PathBuf, options: &WrapOptions) -> Result<Self> {
        let (program, arguments) =
            command.split_first().ok_or_else(|| usage("the command is empty"))?;
        let tool = Path::new(program).file_name().unwrap_or_default().as_bytes();
        let mut survey = Self {
            reach: Reach::new(options, &directory)?,
            folders: [directory.clone()].into(),
            directory,
            named: BTreeMap::new(),
            asked: Vec::new(),
            types: types_asked_for(tool, arguments),
            withheld: None,
            links: BTreeMap::new(),
            absolute: BTreeSet::new(),
            added: BTreeSet::new(),
            tool: tool.into(),
            is_in_list: false,
        };
        words::read(tool, arguments, &mut survey);
        options.inputs.iter().try_for_each(|path| survey.add(path))?;
        options.deliver.iter().try_for_each(|text| survey.ask(text.as_ref()))?;
        Ok(survey)
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        path.metadata().cannot_at(ErrorKind::Input, "read the input", path)?;
        let way = Way::find(&self.directory, path).filter(|way| way.real().parent().is_some());
        let way = way.ok_or_else(|| usage(format!("{path:?} cannot be an input of wrap")))?;
        self.lay(&way, true);
        self.added.insert(way.real());
        Ok(())
    }

    fn ask(&mut self, text: &Path) -> Result<()> {
        let mut asked = Asked { folder: None, text: text.into(), glob: Glob::parse(text) };
        if text.as_os_str().as_bytes().contains(&b'/') {
            let way = Way::find(&self.directory, text)
                .ok_or_else(|| usage(format!("nothing can be delivered to {text:?}")))?;
            self.lay(&way, text.is_absolute());
            let text = if way.is_folder() { "**".into() } else { way.rest };
            asked = Asked { folder: Some(way.folder), glob: Glob::parse(&text), text };
        }
        self.asked.push(asked);
        Ok(())
    }

    /// Makes a way passable in the job.
    fn lay(&mut self, way: &Way, is_absolute: bool) {
        let link_folders = way.links.iter().flat_map(|(link, _)| link.parent());
        let folders = way.passed.iter().map(PathBuf::as_path).chain(link_folders);
        self.folders.extend(folders.chain([&*way.folder]).map(Into::into));
        self.links.extend(way.links.iter().cloned());
        if is_absolute || !way.links.is_empty() {
            self.absolute.extend(way.links.iter().map(|(link, _)| link.clone()));
            self.absolute.extend(way.rest.iter().next().map(|name| way.folder.join(name)));
        }
    }

    fn record(&mut self, folder: PathBuf, rest: PathBuf, found: Found, place: Place) {
        let is_new = matches!(found, Found::Nothing);
        let pattern = is_new.then(|| Pattern::printf(rest.as_os_str().as_bytes())).flatten();
        let Place { role, is_read_only, .. } = place;
        self.named
            .entry(folder.iter().chain(&rest).collect())
            // What is named twice may be both the input and the output.
            .and_modify(|named| (named.role, named.is_read_only) = (named.role.max(role), false))
            .or_insert(Named { folder, rest, role, found, pattern, is_read_only });
    }

    /// Mentions the files that a glob or a numbered name stands for.
    fn expand(&mut self, path: &Path, way: &Way) {
        let numbered = Pattern::printf(way.rest.as_os_str().as_bytes())
            .filter(|pattern| pattern.is_numbered() && self.tool.starts_with(b"ff"));
        let glob = Glob::parse(&way.rest);
        if numbered.is_none() && glob.is_none() {
            return;
        }
        for name in way.folder.read_dir().into_iter().flatten().flatten().map(|it| it.file_name()) {
            let matches = numbered.as_ref().is_some_and(|it| it.matches(name.as_bytes()))
                || glob.as_ref().is_some_and(|glob| glob.matches(name.as_ref()));
            if matches && !name.as_bytes().starts_with(b".") {
                self.mention(&path.with_file_name(name), Place::PIECE);
            }
        }
    }

    fn read_list(&mut self, path: &Path, real: &Path, kind: List) {
        let Ok(text) = std::fs::read(real) else { return };
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        self.is_in_list = true;
        for line in text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
            let words = words::split(line, b" \t");
            match (kind, &words[..]) {
                (List::Concat, [key, name]) if key == b"file" => {
                    let name = as_path(name.strip_prefix(b"file:").unwrap_or(name));
                    self.mention(&path.with_file_name("").join(name), Place::PIECE);
                }
                (List::Concat, _) => {}
                // Some tools take a line as one argument, and others split it.
                (List::Arguments, _) => {
                    let words = if self.has(as_path(line)) { vec![line.into()] } else { words };
                    words::read(
                        b"",
                        &Vec::from_iter(words.into_iter().map(OsString::from_vec)),
                        self,
                    );
                }
            }
        }
        self.is_in_list = false;
    }

    pub fn mirror(&self) -> Mirror {
        Mirror {
            directory: Text::new(&self.directory),
            folders: self.folders.iter().map(Text::new).collect(),
            absolute: self.absolute.iter().map(Text::new).collect(),
        }
    }
}

impl Host for Survey {
    fn has(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok()
    }

    fn mention(&mut self, path: &Path, place: Place) {
        let Some(mut way) = Way::find(&self.directory, path) else { return };
        let real = way.real();
        let is_new = way.file.is_none() && !way.is_folder();
        // Such as `/ebook` in `-dPDFSETTINGS=/ebook`.
        let is_word = is_new && path.parent() == Some("/".as_ref()) && path.extension().is_none();
        let is_refused = self.reach.refusal(&real);
        if let Some(why) = is_refused.filter(|_| way.file.is_some() && !self.reach.is_system(&real))
        {
            self.withheld.get_or_insert(format!("{path:?} was kept from the tool: {why}"));
        }
        if is_word || self.reach.is_system(&real) && way.links.is_empty() {
            return;
        }
        if place.role == Role::Scratch && is_new {
            (way.folder, way.rest) = (real.clone(), PathBuf::new());
        }
        // Also for a refused path: what the tool writes there must be noticed, and not be lost.
        self.lay(&way, path.is_absolute());
        // If the view has it, the tool is to find it there.
        if is_refused.is_some() && !is_new {
            self.absolute.remove(&real);
        }
        let found = match way.file.take() {
            Some(_) if is_refused.is_some() => Found::Withheld,
            Some(file)
                if !file.is_file() || rustix::fs::access(&real, Access::READ_OK).is_err() =>
            {
                let why = "it is no plain file that the caller can read";
                self.withheld.get_or_insert(format!("{path:?} was kept from the tool: {why}"));
                Found::Withheld
            }
            Some(file) => Found::File(file),
            None if way.is_folder() => Found::Folder,
            None => Found::Nothing,
        };
        if let Found::File(file) = &found {
            for (link, _) in way.links.iter().filter(|(link, _)| link.is_file()) {
                let (folder, name) =
                    (link.with_file_name(""), link.file_name().unwrap_or_default());
                self.record(folder, name.into(), Found::Link, place);
            }
            if let Some(kind) =
                place.list.filter(|_| !self.is_in_list && file.len() <= MAX_LIST_BYTES)
            {
                self.read_list(path, &real, kind);
            }
        }
        if is_new && place.expands {
            self.expand(path, &way);
        }
        // A folder's name can be a prefix too.
        if let Some(name) = real.file_name().filter(|_| way.is_folder()) {
            (way.folder, way.rest) = (real.with_file_name(""), name.into());
        }
        self.record(way.folder, way.rest, found, place);
    }
}

pub fn is_writable(path: &Path) -> bool {
    rustix::fs::access(path, Access::WRITE_OK).is_ok()
}

//! What an ELF file asks of the loader.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadRef};

pub const MAGIC: &[u8] = &elf::ELFMAG;
/// Real files name a few dozen libraries, in a few dozen further entries.
const MAX_DYNAMIC_BYTES: u64 = 64 * 1024;

#[derive(Debug, Default)]
pub struct Elf {
    pub interpreter: Option<PathBuf>,
    pub needed: Vec<OsString>,
    pub soname: Option<OsString>,
    pub rpath: Option<OsString>,
    pub runpath: Option<OsString>,
}

/// A file whose position is kept here, which saves a syscall for each piece that is read.
struct Positioned(File, u64);

impl Read for Positioned {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|length| self.1 += *length as u64)
    }
}

impl Seek for Positioned {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.1 = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(step) => self.1.saturating_add_signed(step),
            SeekFrom::End(_) => self.0.seek(to)?,
        };
        Ok(self.1)
    }
}

/// As [`parse`], reading only the pieces that it needs.
pub fn read(file: File) -> Option<Elf> {
    parse(&object::ReadCache::new(Positioned(file, 0)))
}

/// `None` unless this is a well-formed file for this machine.
pub fn parse<'a>(data: impl ReadRef<'a>) -> Option<Elf> {
    let machine = if cfg!(target_arch = "x86_64") { elf::EM_X86_64 } else { elf::EM_AARCH64 };
    let header = FileHeader64::<LE>::parse(data).ok()?;
    if header.e_machine(header.endian().ok()?) != machine {
        return None;
    }
    let segments = header.program_headers(LE, data).ok()?;
    let mut found = Elf::default();
    let mut entries = &[][..];
    for segment in segments.iter().filter(|segment| segment.p_filesz(LE) <= MAX_DYNAMIC_BYTES) {
        if let Some(path) = segment.interpreter(LE, data).ok()? {
            found.interpreter = Some(OsStr::from_bytes(path).into());
        }
        entries = segment.dynamic(LE, data).ok()?.unwrap_or(entries);
    }
    let entries = entries.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL);
    let Some(strings) = entries.clone().find(|entry| entry.d_tag(LE) == elf::DT_STRTAB) else {
        return Some(found);
    };
    let strings = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD).find_map(
        |segment| {
            let offset = strings.d_val(LE).checked_sub(segment.p_vaddr(LE))?;
            let (start, size) = segment.file_range(LE);
            (offset < size).then_some(start.checked_add(offset)?..start.checked_add(size)?)
        },
    )?;
    for entry in entries {
        let text = || {
            let range = strings.start.checked_add(entry.d_val(LE))?..strings.end;
            data.read_bytes_at_until(range, 0).ok().map(|bytes| OsStr::from_bytes(bytes).to_owned())
        };
        match entry.d_tag(LE) {
            elf::DT_NEEDED => found.needed.push(text()?),
            elf::DT_SONAME => found.soname = Some(text()?),
            elf::DT_RPATH => found.rpath = Some(text()?),
            elf::DT_RUNPATH => found.runpath = Some(text()?),
            _ => {}
        }
    }
    Some(found)
}

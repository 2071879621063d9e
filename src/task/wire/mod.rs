//! What a server and its clients say to each other: JSON messages, with descriptors beside them.
//!
//! ```text
//! client                          server
//! Job + streams, first inputs  →
//!                              ←  More                 while inputs remain
//! Inputs + files               →
//! Signal                       →                       at any time
//!                              ←  Done + first outputs
//! More                         →                       while outputs remain
//!                              ←  Outputs + files
//! ```
//!
//! Releases work together as long as [`PROTOCOL`] is the same. For that, a client leaves out a new
//! key unless its user asks for the feature, a server refuses keys that it does not know, and a
//! client ignores them.

mod connection;
mod text;

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::time::{Duration, SystemTime};

use rustix::fs::{FileType, fstat, fstatfs};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

pub use connection::{Connection, Fault, MAX_DESCRIPTORS, PROTOCOL, Size};
pub use text::Text;

use super::Done;
use super::wrap::Mirror;

/// The longest message that a server reads.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;
/// Free-form JSON can take a hundred times its length once it is parsed.
pub const MAX_POLICY_BYTES: usize = 32 << 10;
pub const POLICY_TOO_LONG: &str = "the options for a server are longer than 32 KiB together";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Status,
    Job(Box<JobRequest>),
    Inputs(Inputs),
    Signal { number: i32, grace: Duration },
    More,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobRequest {
    pub command: Vec<Text>,
    pub env: Vec<(Text, Text)>,
    /// The policy keys that the client sets.
    #[serde(deserialize_with = "short_policy")]
    pub policy: Map<String, Value>,
    pub outputs: Vec<Output>,
    /// Which of stdin, stdout and stderr come with a descriptor. Those precede the inputs'.
    pub streams: [bool; 3],
    pub inputs: Inputs,
    /// For `wrap`. The outputs are then all files that the tool made or changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mirror: Option<Mirror>,
}

fn short_policy<'de, D: Deserializer<'de>>(from: D) -> Result<Map<String, Value>, D::Error> {
    let text = Box::<RawValue>::deserialize(from)?;
    if text.get().len() > MAX_POLICY_BYTES {
        return Err(de::Error::custom(POLICY_TOO_LONG));
    }
    serde_json::from_str(text.get()).map_err(de::Error::custom)
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Output {
    pub name: Text,
    pub pattern: bool,
    pub optional: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Inputs {
    /// Names in the workspace, and what to put there.
    pub entries: Vec<(Text, Entry)>,
    pub more: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Entry {
    Folder,
    Link(Text),
    /// The next descriptor. A plain file's own time counts, and `modified` is for a pipe.
    File {
        modified: Option<SystemTime>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Status(ServerStatus),
    More,
    /// `outputs` names every output, in the order in which their descriptors come.
    Done {
        done: Box<Done>,
        outputs: Vec<Text>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rest: Option<Rest>,
    },
    Outputs,
}

/// What a job of `wrap` left, other than plain files.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Rest {
    pub folders: Vec<Text>,
    /// Links, pipes and sockets.
    pub others: Vec<Text>,
}

/// What `pdfx-exec status` shows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerStatus {
    pub release: String,
    /// It changes when the policy does.
    pub policy_digest: String,
    pub uptime_seconds: u64,
    pub running: usize,
    pub max_running: usize,
    pub queued: usize,
    pub max_queued: usize,
    pub warm: usize,
    /// Ended jobs, by the `status` of their report.
    pub outcomes: BTreeMap<String, u64>,
    pub limits: BTreeMap<String, u64>,
    /// By error code.
    pub errors: BTreeMap<String, u64>,
    pub queued_seconds: f64,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
}

/// The kinds of descriptor that a server reads and writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Passable {
    File,
    Pipe,
}

impl Passable {
    /// `None` where the kernel or a peer would look at who reads or writes, and so see the server's
    /// rights: sockets, devices, setuid files, FUSE, and `/proc` and its kin, which have no blocks.
    pub fn of(fd: BorrowedFd<'_>) -> Option<Self> {
        let mode = fstat(fd).ok()?.st_mode;
        match FileType::from_raw_mode(mode) {
            FileType::Fifo => Some(Self::Pipe),
            FileType::RegularFile if mode & (libc::S_ISUID | libc::S_ISGID) == 0 => {
                const TMPFS: u32 = 0x0102_1994;
                const FUSE: u32 = 0x6573_5546;
                let filesystem = fstatfs(fd).ok()?;
                let kind = filesystem.f_type as u32;
                (kind == TMPFS || (filesystem.f_blocks > 0 && kind != FUSE)).then_some(Self::File)
            }
            _ => None,
        }
    }
}

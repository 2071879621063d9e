//! Decides for each input whether it is run, skipped or refused.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::{BufWriter, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use pdfx_sandbox::task::Context;
use pdfx_sandbox::{Error, ErrorKind, Result};
use rustix::fs::{MemfdFlags, memfd_create};

use super::claims::Claims;
use super::digest;
use super::draft::Draft;
use super::history::{History, Verdict};
use super::journal::Journal;
use super::list::List;
use super::plan::Plan;
use super::source::{Found, Source, identity};
use super::tally::{Skip, Tally};
use crate::usage;

const COLLISION_HINT: &str = "put {stem} or {} in each output's name, and pass -r to give files of the same name separate folders";

/// What a worker is given.
pub enum Order {
    /// `earlier` are the outputs that earlier runs left for this input.
    Run {
        input: PathBuf,
        earlier: Vec<PathBuf>,
    },
    Fail {
        input: PathBuf,
        error: Error,
    },
}

enum Decision {
    Order(Order),
    Collision {
        input: PathBuf,
        output: PathBuf,
    },
    Skipped(Skip),
    Unchanged {
        succeeded: bool,
    },
    /// An output exists, and may yet turn out to be an input.
    Later(PathBuf),
}

pub struct Feed {
    source: Source,
    judge: Judge,
    tally: Arc<Tally>,
}

struct Judge {
    plan: Arc<Plan>,
    history: Option<History>,
    claims: Claims,
    /// The inputs by path, and by inode.
    paths: HashSet<u64>,
    files: HashSet<u64>,
    knows_all_files: bool,
}

impl Feed {
    pub fn new(plan: Arc<Plan>, source: Source, tally: Arc<Tally>) -> Self {
        let (claims, paths, files) = Default::default();
        let judge = Judge { plan, history: None, claims, paths, files, knows_all_files: false };
        Self { source, judge, tally }
    }

    /// Counts the files that the batch itself reads among the inputs.
    pub fn keep_from_being_replaced<'a>(&mut self, paths: impl Iterator<Item = &'a PathBuf>) {
        let files = paths.filter_map(|path| path.metadata().ok());
        self.judge.files.extend(files.map(|file| digest::private(identity(&file))));
    }

    pub fn resume_from(&mut self, journal: &Journal, retry_failed: bool) -> Result<()> {
        let Judge { plan, claims, history, .. } = &mut self.judge;
        *history = Some(History::read(journal, plan, claims, retry_failed)?);
        Ok(())
    }

    /// Where that is cheap, counts the jobs and refuses collisions before anything runs.
    pub fn rehearse(&mut self) -> Result<Option<usize>> {
        if !self.source.is_bounded() {
            return Ok(None);
        }
        let claims = self.judge.claims.clone();
        let (mut jobs, mut collision) = (0, None);
        self.decide_all(&mut |decision| {
            match decision {
                Decision::Order(_) => jobs += 1,
                Decision::Collision { input, output } => {
                    collision.get_or_insert((input, output));
                }
                _ => {}
            }
            Ok(())
        })?;
        if let Some((input, output)) = collision {
            return Err(collided(self.rival(&input, &output)?.as_deref(), &input, &output));
        }
        (self.judge.claims, self.judge.paths) = (claims, HashSet::new());
        Ok(Some(jobs))
    }

    pub fn send_all(mut self, workers: &SyncSender<Order>) -> Result<()> {
        let tally = self.tally.clone();
        let send = |order| workers.send(order).map_err(|_| usage("the batch has been stopped"));
        self.decide_all(&mut |decision| {
            match decision {
                Decision::Order(order) => send(order)?,
                Decision::Collision { input, output } => {
                    send(Order::Fail { error: collided(None, &input, &output), input })?;
                }
                Decision::Skipped(why) => tally.skipped(why),
                Decision::Unchanged { succeeded } => tally.unchanged(succeeded),
                Decision::Later(_) => {}
            }
            Ok(())
        })
    }

    fn decide_all(&mut self, act: &mut dyn FnMut(Decision) -> Result<()>) -> Result<()> {
        let (kind, action) = (ErrorKind::Setup, "put an input aside");
        let later = memfd_create("pdfx-later", MemfdFlags::CLOEXEC).cannot(kind, action)?;
        let mut later = BufWriter::new(File::from(later));
        let (mut has_files, mut has_folders) = (self.source.has_list(), false);
        self.source.visit_all(&mut |found| {
            has_files |= !matches!(found, Found::Skipped(_));
            has_folders |= matches!(found, Found::Skipped(Skip::Folder | Skip::Link));
            match self.judge.decide(found)? {
                Decision::Later(input) => later
                    .write_all(&[input.as_os_str().as_bytes(), b"\0"].concat())
                    .cannot(kind, action),
                decision => act(decision),
            }
        })?;
        if !has_files {
            let error = usage("--each names no file");
            let hint = "-r enters subfolders, and --follow-links takes links";
            return Err(if has_folders { error.with_hint(hint) } else { error });
        }

        self.judge.knows_all_files = true;
        let mut later = later.into_inner().cannot(kind, action)?;
        later.rewind().cannot(kind, action)?;
        let mut later = List::new(later, 0);
        while let Some(input) = later.next_path()? {
            act(self.judge.decide_own(input)?)?;
        }
        Ok(())
    }

    /// The other input of a collision. The claims hold no names, so it is searched for.
    fn rival(&mut self, input: &Path, output: &Path) -> Result<Option<PathBuf>> {
        let plan = &self.judge.plan;
        let mut own = Claims::default();
        let _ = own.claim(plan, input);
        let output = output.metadata().ok().as_ref().map(identity);
        let mut rival = None;
        self.source.visit_all(&mut |found| {
            if let Found::File(other) = found
                && rival.is_none()
                && plan.key(&other) != plan.key(input)
                && (own.clone().claim(plan, &other).is_err()
                    || other.metadata().is_ok_and(|file| Some(identity(&file)) == output))
            {
                rival = Some(other);
            }
            Ok(())
        })?;
        Ok(rival)
    }
}

impl Judge {
    fn decide(&mut self, found: Found) -> Result<Decision> {
        let input = match found {
            Found::File(input) => input,
            Found::Skipped(why) => return Ok(Decision::Skipped(why)),
            Found::Unlistable(input, error) => {
                return Ok(Decision::Order(Order::Fail { input, error }));
            }
        };
        let key = self.plan.key(&input);
        Ok(if !self.plan.is_in_share(&input) {
            Decision::Skipped(Skip::OtherShard)
        } else if !self.paths.insert(key) {
            Decision::Skipped(Skip::Repeated)
        } else if self.claims.contains(key) && !self.has_claimed(key) {
            Decision::Skipped(Skip::Own)
        } else {
            self.decide_own(input)?
        })
    }

    fn decide_own(&mut self, input: PathBuf) -> Result<Decision> {
        let file = match input.metadata().cannot_at(ErrorKind::Input, "read the input", &input) {
            Ok(file) => file,
            Err(error) => return Ok(Decision::Order(Order::Fail { input, error })),
        };
        self.files.insert(digest::private(identity(&file)));
        let key = self.plan.key(&input);
        let verdict = self.history.as_mut().map(|past| past.judge(key, (&file).into(), &self.plan));
        let earlier = match verdict.transpose()? {
            Some(Verdict::Stands { succeeded }) => {
                // A kill may have come between the line and this.
                Draft::new(&self.plan, &input).finish(succeeded);
                return Ok(Decision::Unchanged { succeeded });
            }
            Some(Verdict::Run(earlier)) => earlier,
            None => Vec::new(),
        };
        if !self.has_claimed(key) {
            let existing = self.files_in_the_way(&input, &file);
            if !existing.is_empty() && !self.knows_all_files {
                return Ok(Decision::Later(input));
            }
            let other_input = existing.into_iter().find(|(_, file)| self.files.contains(file));
            let taken = other_input.map(|(output, _)| output);
            if let Some(output) = taken.or_else(|| self.claims.claim(&self.plan, &input).err()) {
                return Ok(Decision::Collision { input, output });
            }
        }
        Ok(Decision::Order(Order::Run { input, earlier }))
    }

    /// What the job would replace, but for its own input and what it left when it was interrupted.
    fn files_in_the_way(&self, input: &Path, own: &Metadata) -> Vec<(PathBuf, u64)> {
        let existing = self.plan.literal_paths(input).filter_map(|output| {
            let file = identity(&output.metadata().ok()?);
            (file != identity(own)).then(|| (output, digest::private(file)))
        });
        existing.filter(|_| !Draft::new(&self.plan, input).was_interrupted()).collect()
    }

    fn has_claimed(&self, key: u64) -> bool {
        self.history.as_ref().is_some_and(|history| history.has_claimed(key))
    }
}

fn collided(rival: Option<&Path>, input: &Path, output: &Path) -> Error {
    let rival = rival.map_or("another input".into(), |rival| format!("{rival:?}"));
    usage(format!("{rival} and {input:?} would both use {output:?}")).with_hint(COLLISION_HINT)
}

//! Starts a command in the readiest sandbox that suits it: one whose tool was started ahead, a warm
//! one, or a new one.

use super::Command;
use super::ahead::{Ahead, Ticket};
use super::connection::Connection;
use super::held::{HeldTool, Key};
use super::pool::Resources;
use super::running::Running;
use super::stdin_file::{EmptyFile, PlainFile};
use super::stdio::Kind;
use super::verdict::Conditions;
use crate::error::Result;
use crate::planner::Watched;
use crate::protocol::{self, Begin, Control, Exec};

pub struct Start<'a> {
    pub command: &'a Command,
    pub stdio: &'a [Kind; 3],
    pub watched: Option<Watched>,
    pub exec: Exec,
    pub stdin: Option<PlainFile>,
    pub conditions: Conditions,
}

impl Start<'_> {
    pub fn in_job(mut self, job: &mut Resources) -> Result<Running> {
        let Some(pool) = job.pool.upgrade().filter(|_| self.is_usual()) else {
            return self.execute(job, None);
        };
        let Conditions { program, limits, .. } = &self.conditions;
        let key =
            Key::new(job, program, &self.exec, *limits, self.stdin.is_some(), self.command.client);
        let (mut ticket, mut held) = match key.and_then(|key| Ahead::take(&pool, key, program)) {
            Some((ticket, Some(held))) => (ticket, held),
            none => return self.execute(job, none.map(|(ticket, _)| ticket)),
        };
        let (key, deadline) = (ticket.key.clone(), self.conditions.deadline());
        let Some(file) = held.claim(job, &key, deadline, self.stdin.as_ref(), &|| self.is_over())
        else {
            ticket.gained = Some(false);
            held.discard();
            return self.execute(job, Some(ticket));
        };
        let HeldTool { connection, pipes, resources: mut spare, .. } = held;
        // The warm sandbox belongs to the folder that the job has left.
        spare.warm = job.warm.take();
        (self.conditions.warm, self.conditions.ahead) = (true, true);
        let running =
            Running::new(&self.command.job, connection, pipes, self.stdio, file, self.conditions)?
                .begin(&Control::Resume, &self.command.future, Some(ticket))?;
        pool.put_back(spare, &key.listing);
        Ok(running)
    }

    /// Sends the command to the job's warm sandbox, or to a new one.
    fn execute(mut self, job: &mut Resources, ticket: Option<Ticket>) -> Result<Running> {
        let waiting = job.take_warm(&self.conditions.program).filter(|_| self.is_usual());
        self.conditions.warm = waiting.is_some();
        let (connection, pipes) = match waiting {
            Some(warm) => (warm.connection, warm.pipes),
            None => Connection::launch(
                job,
                &self.conditions.program,
                self.command.layout.as_deref(),
                self.watched,
            )?,
        };
        let copy = |stdin: &PlainFile| {
            stdin.copy_to(EmptyFile::new(&job.workspace).ok()?, &|| self.is_over())
        };
        let file = self.stdin.as_ref().and_then(copy);
        let begin = Begin {
            exec: self.exec,
            limits: self.conditions.limits,
            deadline: self.conditions.deadline(),
            provided: job.workspace.begin(self.stdin.map_or(0, |file| file.bytes))?,
            added: job.workspace.added().bytes,
            hold: None,
        };
        Running::new(&self.command.job, connection, pipes, self.stdio, file, self.conditions)?
            .begin(&Control::Begin(begin.into()), &self.command.future, ticket)
    }

    /// Whether a sandbox that was built before this command came can serve it.
    fn is_usual(&self) -> bool {
        self.command.layout.is_none() && self.watched.is_none()
    }

    fn is_over(&self) -> bool {
        protocol::now() >= self.conditions.deadline() || self.command.job.is_stopped()
    }
}

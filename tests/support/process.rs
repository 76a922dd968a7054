//! A child process whose output can be read while it runs, and which never outlives its test.

use std::fs;
use std::io::{Seek, Write};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// Dropping it is `kill -9`.
pub struct Process {
    child: Child,
    // Files, because a full pipe would block a process that nobody is reading.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it, or it had to be killed.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::with_input(command, "")
    }

    pub fn with_input(command: &mut Command, input: &str) -> Self {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        stdin.rewind().unwrap();
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(stdin).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { child, stdout, stderr }
    }

    pub fn stdout(&self) -> String {
        text(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text(&self.stderr)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for the process to exit.
    pub fn finish(mut self) -> Finished {
        let status = super::poll(|| self.child.try_wait().unwrap());
        let note = match status {
            None => "\n(killed, because it did not exit)".into(),
            Some(status) if status.code().is_none() => format!("\n({status})"),
            Some(_) => String::new(),
        };
        Finished { code: status.and_then(|status| status.code()), stdout: self.stdout(), stderr: self.stderr() + &note }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// The lines of `--output tsv`, without its header.
    pub fn changes(&self) -> impl Iterator<Item = &str> {
        self.stdout.split_terminator('\n').skip(1)
    }

    /// The sorted rows that the changes fold to.
    #[track_caller]
    pub fn table(&self) -> Vec<&str> {
        let mut table = super::fold(self.changes()).unwrap();
        table.sort_unstable();
        table
    }
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy_owned(fs::read(file.path()).unwrap())
}

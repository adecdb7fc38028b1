//! Starts `run_command`'s commands. They share a home and a temporary folder, which last for the
//! session.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Instant;

use rustix::process::Resource;

use super::disk_use::DiskUse;
use super::environment::Environment;
use super::launch::{self, Child};
use super::output::Capture;
use super::tracer::Tracer;
use super::tree::Tree;
use super::{CommandConfinement, Scratch};
use crate::config::Limits;
use crate::sandbox::{Layers, SealStep, process};
use crate::wire::supervisor::{Job, TreeId};

/// Models write for bash.
const BASH: [&str; 3] = ["/bin/bash", "/usr/bin/bash", "/usr/local/bin/bash"];

pub struct Shell {
    environment: Environment,
    /// Where scratch folders are made.
    base: PathBuf,
    /// Made for the first command.
    space: Option<Space>,
}

struct Space {
    environment: Environment,
    scratch: Scratch,
    confinement: Arc<CommandConfinement>,
    disk: DiskUse,
    is_over: bool,
    /// Of the project's caches.
    cached: Option<DiskUse>,
    are_caches_over: bool,
}

fn home_and_temp(scratch: &Scratch) -> [PathBuf; 2] {
    ["home", "tmp"].map(|name| scratch.path.join(name))
}

impl Space {
    fn make(base: &Path, environment: &Environment) -> io::Result<Space> {
        let scratch = Scratch::make(base)?;
        let mut environment = environment.clone();
        environment.add_git_settings(&scratch)?;
        let mut confinement = environment.confinement.clone();
        confinement.writable.extend(home_and_temp(&scratch));
        let caches = environment.caches.as_ref();
        Ok(Space {
            cached: caches.map(|caches| caches.disk_use()).transpose()?,
            are_caches_over: false,
            disk: DiskUse::of_empty(File::open(&scratch.path)?.into()),
            is_over: false,
            environment,
            scratch,
            confinement: Arc::new(confinement),
        })
    }
}

fn shell_command(environment: &Environment, scratch: &Scratch, job: &Job) -> io::Result<Command> {
    let [home, temp] = home_and_temp(scratch);
    // An earlier command may have removed them.
    crate::state::private::create(&home)?;
    crate::state::private::create(&temp)?;
    let bash = BASH.into_iter().find(|path| Path::new(path).is_file());
    let mut command = environment.command(bash.unwrap_or("/bin/sh"), &home, &temp);
    command
        .arg0(if bash.is_some() { "bash" } else { "sh" })
        .args(["-c", "--", &job.command])
        .current_dir(job.working_folder.as_path());
    Ok(command)
}

impl Shell {
    pub fn new(environment: Environment, base: PathBuf) -> Shell {
        Shell {
            environment,
            base,
            space: None,
        }
    }

    pub fn start(
        &mut self,
        id: TreeId,
        job: &Job,
        limits: &Limits,
        tracer: &mut Tracer,
    ) -> io::Result<Tree> {
        let space = match &mut self.space {
            Some(space) => space,
            none => none.insert(Space::make(&self.base, &self.environment)?),
        };
        let (reader, writer) = io::pipe()?;
        let mut command = shell_command(&space.environment, &space.scratch, job)?;
        command.stdin(Stdio::null());
        command.stdout(writer.try_clone()?).stderr(writer);
        // The kernel's limit counts zombies too, but among all of the user's tasks, and spares root.
        let on_machine = u64::from(rustix::system::sysinfo().procs);
        let most_tasks = on_machine + 2 * limits.command_processes as u64;
        let seal = |parent| {
            process::set_limit(Resource::Nproc, most_tasks).step("set its limits")?;
            space.confinement.enter(parent, Layers::Both)
        };
        let child = Child::fork(seal, launch::exec(command))?;
        let mut tree = Tree::start(id, child, Arc::clone(&space.confinement), tracer)?;
        tracer.limit(id, limits.command_processes);
        tree.capture = Some(Capture::new(reader, job.kept_bytes));
        tree.deadline = job.timeout.map(|timeout| Instant::now() + timeout);
        tree.is_background = job.timeout.is_none();
        Ok(tree)
    }

    /// Why every command must end, once the scratch space or the caches hold too much.
    pub fn excess(&mut self, limits: &Limits) -> Option<String> {
        let space = self.space.as_mut()?;
        let limit = limits.scratch_bytes as u64;
        space.is_over = space.is_over || space.disk.is_over(limit);
        if let (Some(cached), false) = (&mut space.cached, space.are_caches_over) {
            space.are_caches_over = cached.is_over(limit);
        }
        let what = match (space.is_over, space.are_caches_over) {
            (true, _) => "$HOME and $TMPDIR",
            (_, true) => "the project's package caches",
            _ => return None,
        };
        Some(format!(
            "{what} held over {} MiB, and were emptied; the user can raise limits.scratch_bytes",
            limit >> 20
        ))
    }

    /// Call it when no command is running.
    pub fn free_excess(&mut self) {
        if let (Some(space), Some(caches)) = (&mut self.space, &self.environment.caches)
            && std::mem::take(&mut space.are_caches_over)
        {
            let _ = caches.empty();
            space.cached = caches.disk_use().ok();
        }
        if self.space.as_ref().is_some_and(|space| space.is_over) {
            self.clear_up();
        }
    }

    /// Removes the home and the temporary folder. The next command gets new ones.
    pub fn clear_up(&mut self) {
        if let Some(space) = self.space.take() {
            space.scratch.remove();
        }
    }
}

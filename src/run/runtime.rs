//! Finds what a command needs in order to run: its interpreter, that one's prefix, and its script's
//! packages.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::folder::paths_in;
use super::which::which;
use crate::util::filesystem::entries;

const MAX_HOPS: usize = 40;
const MAX_INTERPRETERS: usize = 4;
const INTERPRETERS: [&str; 11] = [
    "node", "nodejs", "bun", "deno", "python", "pypy", "ruby", "perl", "sh", "bash", "dash",
];
const SCRIPT_ENDINGS: [&str; 9] = ["js", "mjs", "cjs", "ts", "mts", "py", "rb", "pl", "sh"];
/// After one of these comes code or a module's name, not a script.
const INLINE_FLAGS: [&str; 5] = ["-c", "-m", "-e", "-p", "--eval"];
/// What else a prefix holds may be the user's: `python -m venv .` makes one of a project, and npm
/// of `~/.local`.
const VENV_PARTS: [&str; 4] = ["bin", "lib", "lib64", "pyvenv.cfg"];
const INSTALLATION_PARTS: [&str; 5] = ["bin", "include", "lib", "lib64", "libexec"];
const PREFIX_MARKS: [&str; 5] = [
    "pyvenv.cfg",
    "conda-meta",
    "include/node",
    "lib/node_modules/npm",
    "lib/rustlib",
];

#[derive(Default)]
pub struct Runtime {
    /// What to execute.
    pub program: PathBuf,
    /// Real paths. They are only candidates: the caller leaves out any that holds a user's files.
    pub needs: Vec<PathBuf>,
    /// The folders in which the program and its interpreters were found, for the server's `PATH`.
    pub search_path: Vec<PathBuf>,
    pub is_python: bool,
}

/// Whether `folder` is an installation of Node, Python or Rust, a venv, or a conda environment.
fn is_prefix(folder: &Path) -> bool {
    let has = |mark| folder.join(mark).exists();
    PREFIX_MARKS.into_iter().any(has) || has_stdlib(folder)
}

fn has_stdlib(prefix: &Path) -> bool {
    paths_in(&prefix.join("lib")).any(|folder| folder.join("os.py").is_file())
}

/// The program named in a script's first line.
fn interpreter_of(script: &Path) -> Option<OsString> {
    let mut start = Vec::new();
    let file = File::open(script).ok()?;
    file.take(512).read_to_end(&mut start).ok()?;
    let text = String::from_utf8_lossy(start.strip_prefix(b"#!")?).into_owned();
    // pip wraps a path that is too long for `#!` in a line that both sh and Python accept.
    if let Some((_, rest)) = text.split_once("\n'''exec' ") {
        let path = rest.split_whitespace().next()?;
        return Some(path.trim_matches(['"', '\'']).into());
    }
    let mut words = text.lines().next()?.split_whitespace();
    let mut named = words.next()?;
    if named.ends_with("/env") {
        named = words.find(|word| !word.starts_with('-') && !word.contains('='))?;
    }
    Some(named.into())
}

fn unversioned_name(program: &Path) -> Option<&str> {
    let name = program.file_name()?.to_str()?;
    Some(name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// The script among an interpreter's arguments. Other files that they name are not the runtime's.
fn script_in(program: &Path, arguments: &[OsString]) -> Option<PathBuf> {
    if !INTERPRETERS.contains(&unversioned_name(program)?) {
        return None;
    }
    for (index, argument) in arguments.iter().enumerate() {
        if INLINE_FLAGS.iter().any(|flag| argument == flag) {
            break;
        }
        let path = Path::new(argument);
        let ending = path.extension().unwrap_or_default();
        if path.is_file() && (index == 0 || SCRIPT_ENDINGS.iter().any(|known| ending == *known)) {
            return Some(path.into());
        }
    }
    None
}

/// The installation that a venv was made from.
fn base_of_venv(prefix: &Path) -> Option<PathBuf> {
    let file = Some(prefix.join("pyvenv.cfg")).filter(|file| file.is_file())?;
    let settings = fs::read_to_string(file).ok()?;
    let mut pairs = settings.lines().filter_map(|line| line.split_once('='));
    let (_, bin) = pairs.find(|(key, _)| key.trim() == "home")?;
    let base = Path::new(bin.trim()).parent()?;
    is_prefix(base).then(|| base.into())
}

impl Runtime {
    pub fn find(name: &OsStr, arguments: &[OsString]) -> Option<Runtime> {
        let program = which(name)?;
        let mut runtime = Runtime {
            program: program.clone(),
            ..Runtime::default()
        };
        if let Some(script) = script_in(&program, arguments) {
            runtime.add_script(&script);
        }
        let interpreter = |program: &PathBuf| which(&interpreter_of(program)?);
        for program in std::iter::successors(Some(program), interpreter).take(MAX_INTERPRETERS) {
            let folder = program.parent().map(PathBuf::from);
            runtime.search_path.extend(folder);
            runtime.add_prefixes(&program);
            runtime.is_python |= matches!(unversioned_name(&program), Some("python" | "pypy"));
            match interpreter_of(&program) {
                Some(_) => runtime.add_script(&program),
                None => runtime.add(&program),
            }
        }
        Some(runtime)
    }

    /// `None` also for one of the distribution's own, which needs nothing beyond the system.
    pub fn of_tool(name: &str) -> Option<Runtime> {
        let program = which(name.as_ref())?;
        let is_packaged = |path: &Path| path.starts_with("/usr") && !path.starts_with("/usr/local");
        if program.parent() == Some(Path::new("/usr/bin"))
            && is_packaged(&program.canonicalize().ok()?)
        {
            return None;
        }
        Runtime::find(program.as_os_str(), &[])
    }

    /// The installations that the venvs directly in `folder` were made from. An agent can write a
    /// venv's settings, so nothing but a Python installation counts.
    pub fn of_venvs_in(folder: &Path) -> Runtime {
        let mut runtime = Runtime::default();
        let may_be_venv = |entry: &DirEntry| !entry.file_type().is_ok_and(|kind| kind.is_file());
        let venvs = entries(folder).filter(may_be_venv);
        let bases = venvs.filter_map(|venv| base_of_venv(&venv.path()));
        for base in bases.filter(|base| has_stdlib(base)) {
            runtime.add_prefix(&base);
        }
        runtime
    }

    /// Adds the installed package that the program lies in, whose other files it may run.
    pub fn with_own_package(mut self) -> Runtime {
        let real = self.program.canonicalize().unwrap_or_default();
        let holders = real.ancestors().filter(|it| it.ends_with("node_modules"));
        if let Some(packages) = holders.last() {
            self.add(packages);
        }
        self
    }

    fn add(&mut self, path: &Path) {
        if let Ok(real) = path.canonicalize()
            && !self.needs.contains(&real)
        {
            self.needs.push(real);
        }
    }

    /// The script as one file, never its folder, with what Node looks for above it.
    fn add_script(&mut self, script: &Path) {
        self.add(script);
        let real = script.canonicalize().unwrap_or_default();
        for folder in real.ancestors().skip(1) {
            self.add(&folder.join("node_modules"));
            self.add(&folder.join("package.json"));
        }
    }

    fn add_prefix(&mut self, prefix: &Path) {
        // conda's packages keep their data all over it.
        if prefix.join("conda-meta").exists() {
            return self.add(prefix);
        }
        let parts = if prefix.join("pyvenv.cfg").exists() {
            &VENV_PARTS[..]
        } else {
            &INSTALLATION_PARTS
        };
        for part in parts {
            self.add(&prefix.join(part));
        }
    }

    /// A venv's `python` is a link to another installation, and both are needed.
    fn add_prefixes(&mut self, program: &Path) {
        let next = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
        for hop in std::iter::successors(Some(program.to_owned()), next).take(MAX_HOPS) {
            let Some(prefix) = hop.ancestors().nth(2).filter(|it| is_prefix(it)) else {
                continue;
            };
            self.add_prefix(prefix);
            if let Some(base) = base_of_venv(prefix) {
                self.add_prefix(&base);
            }
        }
    }
}

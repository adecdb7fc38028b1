use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::{env, io};

use serde_json::json;

use super::output::{print, print_json};
use super::{Stop, reported_unless};
use crate::sandbox::{self, Layers};
use crate::selftest::{PROBES, ProbeReport, Verdict, is_shared};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  grantfs selftest --without landlock")]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Leave a layer out of the test, to see it fail
    #[arg(long, value_enum, value_name = "LAYER")]
    without: Option<Layer>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Layer {
    Landlock,
    Seccomp,
}

/// Makes a folder for the canaries. Landlock does not keep a supervisor from the shared temporary
/// folders, so those come last.
fn make_scratch() -> io::Result<PathBuf> {
    let name = format!("grantfs-selftest-{}", crate::util::random_uuid().simple());
    let mut bases = vec![env::temp_dir()];
    let named = ["XDG_RUNTIME_DIR", "HOME"].map(env::var_os);
    bases.extend(named.into_iter().flatten().map(PathBuf::from));
    let mut bases = Vec::from_iter(bases.iter().flat_map(fs::canonicalize));
    bases.sort_by_key(|base| is_shared(base));
    let mut problem = io::Error::other("TMPDIR names no folder");
    for scratch in bases.iter().map(|base| base.join(&name)) {
        match DirBuilder::new().mode(0o700).create(&scratch) {
            Ok(()) => return Ok(scratch),
            Err(error) => problem = error,
        }
    }
    Err(problem)
}

fn examine(layers: Layers) -> io::Result<Vec<ProbeReport>> {
    let scratch = make_scratch()?;
    let reports = PROBES
        .iter()
        .map(|probe| probe.examine(&scratch, layers))
        .collect();
    fs::remove_dir_all(&scratch).and(reports)
}

fn print_row(grant: &str, probe: &str, unconfined: &str, sealed: &str) {
    print(format!("{grant:<11} {probe:<48} {unconfined:<11} {sealed}"));
}

fn show(report: &ProbeReport) {
    let works = report.works_unconfined;
    let unconfined = if works { "works" } else { "fails" };
    let sealed = match (report.verdict, &report.stopped_by[..]) {
        (Verdict::Escaped, _) => "ESCAPED".into(),
        (Verdict::KnownLimit, _) => "works: a known limit".into(),
        (Verdict::Inconclusive, _) if works => {
            "not shown: set TMPDIR to a folder outside /tmp".into()
        }
        (Verdict::Inconclusive, _) => "not shown: this host forbids it to everyone".into(),
        (Verdict::Stopped, []) => "stopped by the two layers together".into(),
        (Verdict::Stopped, layers) => format!("stopped by {}", layers.join(", and by ")),
    };
    print_row(report.grant, report.name, unconfined, &sealed);
}

pub fn run(args: &Args) -> Result<(), Stop> {
    let abi = sandbox::support()?.abi;
    let layers = match args.without {
        None => Layers::Both,
        Some(Layer::Landlock) => Layers::SeccompOnly,
        Some(Layer::Seccomp) => Layers::LandlockOnly,
    };
    let reports =
        examine(layers).map_err(|error| format!("the self-test could not run: {error}"))?;
    let count = |verdict| reports.iter().filter(|it| it.verdict == verdict).count();
    let escapes = count(Verdict::Escaped);
    if args.json {
        print_json(&json!({
            "ok": escapes == 0,
            "landlockAbi": abi,
            "escapes": escapes,
            "probes": reports,
        }));
    } else {
        print_row("GRANT", "PROBE", "UNCONFINED", "SEALED");
        reports.iter().for_each(show);
        let stopped = count(Verdict::Stopped);
        let limits = count(Verdict::KnownLimit);
        let open = count(Verdict::Inconclusive);
        print(format_args!(
            "\nLandlock ABI {abi}: {stopped} stopped, {limits} known limits, {open} not shown, \
             {escapes} escaped."
        ));
    }
    reported_unless(escapes == 0)
}

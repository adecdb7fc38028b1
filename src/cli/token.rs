use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::Stop;
use super::output::print;
use crate::config::{Dirs, absolute};
use crate::gateway::users_file::{self, FORMAT_VERSION, ROLES, Users, hash_token};
use crate::util::random_uuid;

const EXAMPLES: &str = "Examples:
  grantfs token ci-bot --users users.toml --role editor /srv/project
  grantfs token      # only a token and its hash, to replace a user's";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The user to add
    #[arg(value_parser = users_file::check_name, requires_all = ["users", "folders"])]
    name: Option<String>,
    /// A folder of the user's
    #[arg(value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// The gateway's users file, which is made if it does not exist
    #[arg(long, value_name = "FILE", requires = "name")]
    users: Option<PathBuf>,
    /// viewer only reads, editor cannot delete, admin can do everything in the folders
    #[arg(long, value_parser = ROLES, default_value = "viewer", requires = "name")]
    role: String,
}

pub fn run(args: &Args) -> Result<(), Stop> {
    let token = format!("gfs_{}{}", random_uuid().simple(), random_uuid().simple());
    let hash_line = format!("token_sha256 = \"{}\"", hash_token(&token));
    let Some((name, file)) = args.name.as_ref().zip(args.users.as_ref()) else {
        print(format_args!("{token}\n{hash_line}"));
        return Ok(());
    };
    let home = Dirs::find()?.home;
    let real = |folder: &PathBuf| {
        let real = absolute(folder, home.as_ref())?
            .canonicalize()
            .map_err(|error| format!("{}: {error}", folder.display()))?;
        real.into_os_string()
            .into_string()
            .map_err(|_| format!("{} is not UTF-8", folder.display()))
    };
    let folders: Vec<_> = args.folders.iter().map(real).collect::<Result<_, _>>()?;
    // A JSON array of strings is a TOML one too.
    let role = &args.role;
    let folders = serde_json::json!(folders);
    let entry =
        format!("\n[users.\"{name}\"]\n{hash_line}\nrole = \"{role}\"\nfolders = {folders}\n");
    add(&absolute(file, home.as_ref())?, name, entry)?;
    tracing::info!("added {name} as {role}. This is the only copy of the token:");
    print(token);
    Ok(())
}

/// Appends, so that comments and order stay as their author left them.
fn add(path: &Path, name: &str, mut entry: String) -> Result<(), Stop> {
    let shown = path.to_string_lossy();
    let failed = |error| format!("cannot write {shown}: {error}");
    let mut file = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
        .map_err(failed)?;
    file.lock().map_err(failed)?;
    let before = users_file::read_file(path)?;
    if before.is_empty() {
        entry.insert_str(0, &format!("version = {FORMAT_VERSION}\n"));
    } else if Users::parse(&before, &shown)
        .map_err(Stop::Usage)?
        .0
        .contains_key(name)
    {
        let advice = "for a new token, run `grantfs token` alone and put its hash in that entry";
        return Err(format!("{shown} has {name} already; {advice}").into());
    }
    Users::parse(&[&before, entry.as_bytes()].concat(), &shown).map_err(|why| {
        format!("the entry does not fit at the end ({why}); add it by hand, with `grantfs token`")
    })?;
    let written = file
        .write_all(entry.as_bytes())
        .and_then(|()| file.sync_all());
    Ok(written
        .inspect_err(|_| _ = file.set_len(before.len() as u64))
        .map_err(failed)?)
}

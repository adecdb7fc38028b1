//! The tools of `serve`. One table says what each is called, needs and takes.

mod args;
mod browse;
mod change;
mod command;
mod control;
mod hints;
mod output;
mod page;
mod read;
mod replace;
mod search;
mod skipped;
mod tree;

use std::pin::Pin;

use serde_json::{Value, json};

use super::hosts::Form;
use crate::config::{ChangeKinds, Policy};
use crate::coordinator::{Code, Request, Result};
use crate::policy::Ops;
pub use output::Output;

type Running<'a> = Pin<Box<dyn Future<Output = Result<Output>> + 'a>>;

/// A call whose arguments have been read.
pub type Prepared = Box<dyn for<'a> FnOnce(&'a Request) -> Running<'a>>;

/// What a tool does to files, for its annotations.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Adds,
    /// Adds, and a second call does nothing more.
    Ensures,
    /// May lose what was there.
    Alters,
    /// Loses what was there, and a second call does nothing more.
    Removes,
}

/// One row of the table.
pub struct Tool {
    pub name: &'static str,
    description: &'static str,
    needs: Ops,
    effect: Effect,
    schema: fn() -> Value,
    parse: fn(&str) -> Result<Prepared>,
}

macro_rules! tool {
    ($name:literal, $needs:expr, $effect:expr, $run:path, $description:literal) => {
        Tool {
            name: $name,
            description: $description,
            needs: $needs,
            effect: $effect,
            schema: || args::schema($run),
            parse: |json| {
                let arguments = args::parse(json)?;
                Ok(Box::new(|request| {
                    Box::pin(async move { $run(request, arguments).await.map(Output::from) })
                }))
            },
        }
    };
}

use Effect::{Adds, Alters, Ensures, Reads, Removes};

#[rustfmt::skip]
pub static TOOLS: &[Tool] = &[
    tool!("read_text_file", Ops::READ, Reads, read::text,
        "Read a text file, whole or by lines. A cut reply says how to go on."),
    tool!("read_file", Ops::READ, Reads, read::deprecated,
        "Deprecated: use read_text_file."),
    tool!("read_multiple_files", Ops::READ, Reads, read::multiple,
        "Read several text files in one call."),
    tool!("read_media_file", Ops::READ, Reads, read::media,
        "Read an image, a sound or another binary file, up to 3.7 MB."),
    tool!("get_file_info", Ops::NONE, Reads, read::info,
        "Size, times, permissions, line count, encoding and version."),
    tool!("list_directory", Ops::LIST, Reads, browse::list,
        "List one folder."),
    tool!("list_directory_with_sizes", Ops::LIST, Reads, browse::list_with_sizes,
        "List one folder with file sizes and totals."),
    tool!("directory_tree", Ops::LIST, Reads, tree::tree,
        "A folder's tree. Give depth for an overview of a large one."),
    tool!("search_files", Ops::LIST, Reads, browse::find,
        "Find files and folders by name."),
    tool!("search_content", Ops::READ, Reads, search::search,
        "Search the text of a folder's files, or of one file, like ripgrep."),
    tool!("list_allowed_directories", Ops::NONE, Reads, browse::allowed,
        "The paths that you may use now."),
    tool!("write_file", Ops::CREATE, Alters, change::write,
        "Create a file with its parent folders, replace one whole, or append to it. To change a \
         part, use edit_file."),
    tool!("append_file", Ops::CREATE, Adds, change::append,
        "Add text to the end of a file, or create it. No newline is added."),
    tool!("edit_file", Ops::WRITE, Alters, change::edit,
        "Replace text in a file and get the diff. Edits apply in order, all or none. Line ends \
         and encoding are kept."),
    tool!("edit_files", Ops::WRITE, Alters, change::edit_many,
        "Edit up to 100 files as one change, as for a rename across a project: if any edit \
         fails, no file changes."),
    tool!("replace_in_files", Ops::READ.union(Ops::WRITE), Alters, replace::replace,
        "Replace every match in a folder's files as one change, as for a rename."),
    tool!("create_directory", Ops::CREATE, Ensures, change::make_folder,
        "Create a folder and its parents. It is fine if it exists."),
    tool!("move_file", Ops::RENAME, Alters, change::rename,
        "Move or rename a file, folder or link. Never overwrites."),
    tool!("copy_file", Ops::READ.union(Ops::CREATE), Ensures, change::copy_one,
        "As copy_path, for one file."),
    tool!("copy_path", Ops::READ.union(Ops::CREATE), Adds, change::copy,
        "Copy a file or a folder, keeping modes and links. Never overwrites."),
    tool!("delete_path", Ops::DELETE, Removes, change::delete,
        "Delete a file, a link or a folder."),
    tool!("run_command", Ops::READ.union(Ops::LIST), Alters, command::run,
        "Run a shell command, such as a build or the tests, in a sandbox. It works on the real \
         files, and what it changes is one change that can be undone, git commits too. Nothing \
         keeps running afterwards, unless you pass background."),
    tool!("read_command", Ops::READ.union(Ops::LIST), Reads, command::read,
        "A background command's output since the last read, and its exit code once it has one."),
    tool!("stop_command", Ops::READ.union(Ops::LIST), Removes, command::stop,
        "End a background command and all that it started."),
    tool!("list_changes", Ops::NONE, Reads, control::changes,
        "The changes that this session has made, latest first."),
    tool!("undo_change", Ops::NONE, Alters, control::undo,
        "Take back one of this session's changes. Refuses if a file has changed since."),
    tool!("request_access", Ops::NONE, Ensures, control::request_access,
        "Ask the user for a file or folder that is not granted yet, or for more operations on \
         one."),
];

impl Tool {
    pub fn named(name: &str) -> Option<&'static Tool> {
        TOOLS.iter().find(|tool| tool.name == name)
    }

    /// Whether the policy could ever allow it.
    pub fn is_offered(&self, policy: &Policy) -> bool {
        if let Some(tools) = &policy.settings.tools
            && !tools.iter().any(|name| name == self.name)
        {
            return false;
        }
        let (mut in_folders, mut in_files) = (Ops::NONE, Ops::NONE);
        for entry in &policy.entries {
            match entry.is_folder {
                true => in_folders = in_folders.union(entry.ceiling()),
                false => in_files = in_files.union(entry.ceiling()),
            }
        }
        let possible = in_folders.union(in_files.difference(Ops::LIST.union(Ops::RENAME)));
        match self.name {
            // Undo must read a file to see that it has not changed since.
            "list_changes" | "undo_change" => {
                possible.intersects(Ops::CHANGE) && possible.contains(Ops::READ)
            }
            "run_command" | "read_command" | "stop_command" => {
                policy.extra_access.offers_commands && possible.contains(self.needs)
            }
            "request_access" => policy.has_roots(),
            "get_file_info" => in_folders.union(in_files).intersects(Ops::STAT),
            "create_directory" | "copy_path" | "copy_file" => {
                in_folders.contains(Ops::CREATE) && possible.contains(self.needs)
            }
            _ => possible.contains(self.needs),
        }
    }

    pub fn prepare(&self, policy: &Policy, arguments: &str) -> Result<Prepared> {
        if !self.is_offered(policy) {
            return Err(Code::Denied.because(format!(
                "the policy does not allow {}; only the user can change it",
                self.name
            )));
        }
        (self.parse)(arguments)
    }

    fn listing(&self, policy: &Policy, is_structured: bool) -> Value {
        let has_hosts = policy.hosts.waits || !policy.hosts.approved.is_empty();
        let has_network = policy.extra_access.command.network || has_hosts;
        let is_open_world = self.name == "run_command" && has_network;
        let mut annotations =
            json!({"readOnlyHint": self.effect == Reads, "openWorldHint": is_open_world});
        if self.effect != Reads {
            annotations["idempotentHint"] = matches!(self.effect, Ensures | Removes).into();
            annotations["destructiveHint"] = matches!(self.effect, Alters | Removes).into();
        }
        let mut listing = json!({
            "name": self.name,
            "description": self.description,
            "inputSchema": (self.schema)(),
            "annotations": annotations,
        });
        if is_structured {
            listing["outputSchema"] = output::schema(self.name);
        }
        listing
    }
}

/// The result of `tools/list`.
pub fn list(policy: &Policy, form: Form) -> Value {
    let offered = TOOLS.iter().filter(|tool| tool.is_offered(policy));
    let listings = offered.map(|tool| tool.listing(policy, form.is_structured));
    json!({"tools": Vec::from_iter(listings)})
}

/// One line, since Codex passes on only the first.
fn sandbox_line(policy: &Policy) -> String {
    if !policy.has_host {
        return String::new();
    }
    let way = match policy.has_roots() {
        true => "call request_access for a path, or ask the user",
        false => "ask the user",
    };
    format!(
        "You run inside grantfs, a sandbox in which your own tools and shell reach only granted \
         paths and hosts. If one is refused, {way}: `grantfs log --denied` in their terminal says \
         what allows it.\n"
    )
}

/// What the model is told at the start.
pub fn instructions(policy: &Policy) -> String {
    if policy.entries.is_empty() {
        let text = "No path is granted: the policy cannot be used, as when its folders are gone. \
                    The user can run `grantfs config` again.";
        return text.into();
    }
    let mut text = sandbox_line(policy);
    text += "You can use these paths, and the kernel refuses all others:\n";
    let shown = policy.entries.iter().take(50);
    for entry in shown.clone().filter(|entry| !entry.approved.is_empty()) {
        text += &format!("- {}{}\n", entry.path, browse::limits_of(entry.approved));
    }
    for entry in shown.filter(|entry| !entry.askable.is_empty()) {
        text += &format!(
            "- beneath {}, once the user approves your request_access\n",
            entry.path
        );
    }
    if policy.settings.ask != ChangeKinds::empty() {
        text += "Some changes wait for the user's approval. ";
    }
    text + "Relative paths start at the first folder. Secrets such as .env and keys are hidden, \
            and .git and host settings cannot be changed. Do not try to get around a \
            PERMISSION_DENIED: tell the user what it says. Prefer search_content to reading many \
            files, and edit_file to rewriting one."
}

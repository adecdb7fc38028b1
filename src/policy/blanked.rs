//! The names of the files that are served blanked.

use super::path::{components, split_last};

/// Written like the built-in deny patterns. Each holds for backups too.
#[rustfmt::skip]
pub const BLANKED: &[&str] = &[
    // git: a password in a remote's URL, or a header that CI adds. For `config`, see `is_elsewhere`.
    "config", "config.lock", "config.worktree", ".gitconfig", ".gitmodules", ".lfsconfig", ".hg/hgrc",
    // JavaScript's registries.
    ".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", ".bunfig.toml",
    // Python's: a password in an index's URL.
    "pip.conf", "pip.ini", "uv.toml", ".condarc",
    // Those of Rust, Ruby, Java and .NET.
    ".cargo/config", ".cargo/config.toml", ".bundle/config", ".gemrc", "gradle.properties",
    ".m2/settings.xml", ".mvn/settings.xml", "nuget.config",
    // Agent hosts and editors: a server's `env`, `headers` and `args`.
    ".mcp.json", "mcp.json", "mcp_config.json", "mcp-config.json", "claude_desktop_config.json",
    ".claude.json", ".claude/settings.json", ".claude/settings.local.json", ".codex/config.toml",
    ".gemini/settings.json", ".qwen/settings.json", "opencode.json", "opencode.jsonc",
    ".vscode/settings.json", "code/user/settings.json", ".zed/settings.json", "zed/settings.json",
    ".continue/config.json", ".continue/config.yaml", ".aider.conf.yml",
];

/// `git pull URL` writes the URL's password to a reflog, which has its branch's name.
pub const REFLOGS: &str = ".git/logs";

/// Also a worktree's or a submodule's, and a reftable, which holds many.
pub fn is_reflog(folded: &[u8]) -> bool {
    let mut in_git = components(split_last(folded).0).skip_while(|name| *name != b".git");
    in_git.any(|name| matches!(name, b"logs" | b"reftable"))
}

/// Whether `pattern` has matched a `config` that is not git's. A submodule's may lie at any depth.
pub fn is_elsewhere(pattern: &str, folded: &[u8]) -> bool {
    if !matches!(pattern, "config" | "config.lock") {
        return false;
    }
    let folder = split_last(folded).0;
    let is_in_git = folder.ends_with(b".git") || folder.ends_with(b"/.config/git");
    !is_in_git && !components(folder).any(|name| name == b".git")
}

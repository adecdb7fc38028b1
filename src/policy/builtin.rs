//! The built-in patterns. They match the last components of a path, without the start-up cost of a
//! regex.

use std::collections::BTreeMap;

use super::path::{components, split_last};

/// Secrets. A pattern is in lower case, and has at most one `*`, at the start or the end of its
/// last component. One that starts with `~/` holds only in the home folder.
#[rustfmt::skip]
pub const DENIED: &[&str] = &[
    ".env", ".env.*", ".netrc", ".git-credentials", ".pgpass", ".pypirc",
    ".ssh", ".gnupg", ".aws", ".azure", ".password-store",
    ".kube/config", ".docker/config.json", ".config/gcloud", ".config/gh/hosts.yml", ".cargo/credentials*",
    ".config/git/credentials", ".config/glab-cli/config.yml", ".config/hub", ".config/containers/auth.json",
    ".config/rclone/rclone.conf", ".config/doctl/config.yaml", ".config/sops/age", ".config/op",
    ".config/pypoetry/auth.toml", ".config/composer/auth.json", ".composer/auth.json", ".gem/credentials",
    ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".vault-token", ".s3cfg",
    ".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface/token", ".kaggle/kaggle.json",
    ".config/.wrangler/config", ".config/netlify/config.json", ".fly/config.yml", ".databrickscfg",
    ".local/share/keyrings", ".local/share/uv/credentials", ".local/share/com.vercel.cli/auth.json",
    "~/.npmrc", "~/.yarnrc", "~/.yarnrc.yml", "~/.bunfig.toml", "~/.config/pnpm/rc", "~/.bundle/config",
    "~/.m2/settings.xml", "~/.m2/settings-security.xml", "~/.gradle/gradle.properties",
    "~/.nuget/nuget/nuget.config", "~/.terraformrc", "~/.my.cnf", "~/.sentryclirc",
    ".claude/.credentials.json", ".codex/auth.json", ".codex/.credentials.json",
    ".gemini/oauth_creds.json", ".gemini/mcp-oauth-tokens*", ".gemini/a2a-oauth-tokens.json",
    ".gemini/gemini-credentials.json", ".qwen/oauth_creds.json", ".qwen/mcp-oauth-tokens*",
    ".config/cursor/auth.json", ".config/github-copilot", "~/.copilot/config.json",
    ".local/share/opencode/auth.json", ".local/share/opencode/mcp-auth.json", ".mcp-auth",
    "id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk",
    "*.pem", "*.key", "*.p12", "*.pfx", "*.ppk",
];

/// Endings that mark a `.env.*` file as a template.
const TEMPLATES: &[&str] = &[
    ".example",
    ".sample",
    ".template",
    ".dist",
    ".tpl",
    ".schema",
];

/// What another program runs later, outside any sandbox, and what widens a host's rights.
#[rustfmt::skip]
pub const PROTECTED: &[&str] = &[
    ".git", ".gitconfig", ".config/git", ".husky", ".githooks",
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases",
    ".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".config/fish", ".envrc",
    ".config/autostart", ".config/systemd", ".config/environment.d",
    ".mcp.json", ".claude.json", "claude_desktop_config.json", ".agents/skills", ".agents/plugins",
    ".claude/settings.json", ".claude/settings.local.json", ".claude/hooks", ".claude/agents",
    ".claude/commands", ".claude/skills", ".claude/plugins", "~/.claude/shell-snapshots",
    ".codex/config.toml", ".codex/hooks.json", ".codex/hooks", ".codex/rules", ".codex/agents",
    ".codex/skills", ".codex/plugins", ".codex/environments", ".codex/*.config.toml",
    ".gemini/settings.json", ".gemini/policies", ".gemini/extensions", ".gemini/commands", ".gemini/hooks",
    ".gemini/agents", ".gemini/skills", ".gemini/trustedfolders.json", ".gemini/trusted_hooks.json",
    ".gemini/sandbox*", ".qwen/settings.json",
    ".cursor/mcp.json", ".cursor/hooks.json", ".cursor/hooks", ".cursor/cli.json", ".cursor/cli-config.json",
    ".cursor/sandbox.json", ".cursor/permissions.json", ".cursor/environment.json", ".cursor/worktrees.json",
    ".cursor/agents", ".cursor/skills", ".config/cursor/user", ".config/cursor/cli-config.json",
    ".github/hooks", ".github/agents", ".github/skills", ".github/mcp.json", ".github/copilot/settings*",
    "~/.copilot",
    ".vscode/mcp.json", ".vscode/settings.json", ".vscode/tasks.json", ".vscode/launch.json",
    "*.code-workspace", ".config/code/user", "~/.vscode/extensions", "~/.cursor/extensions",
    ".windsurf/hooks.json", ".codeium/windsurf/mcp_config.json", ".codeium/windsurf/hooks.json",
    ".zed/settings.json", ".zed/tasks.json", ".config/zed/settings.json", ".config/zed/tasks.json",
    ".roo/mcp.json", ".clinerules/hooks", ".kiro/settings", ".kiro/hooks", ".continue/mcpservers",
    "opencode.json", "opencode.jsonc", ".opencode/plugin*", ".opencode/tool*", ".config/opencode",
];

/// Folders whose subfolders a package manager fills.
const PACKAGE_FOLDERS: &[&str] = &[
    "node_modules",
    "bower_components",
    "site-packages",
    "dist-packages",
    "vendor",
    "third_party",
];

/// The depth of the first installed package on the way to `folded`, looking below the depth
/// `start`.
pub fn package_depth(folded: &[u8], start: usize) -> Option<usize> {
    let names = || folded.split(|byte| *byte == b'/');
    let is_package = |(folder, name): (&[u8], &[u8])| {
        let is_named_as_one = !name.starts_with(b".") || name == b".pnpm";
        is_named_as_one
            && PACKAGE_FOLDERS
                .iter()
                .any(|known| known.as_bytes() == folder)
    };
    let position = names()
        .zip(names().skip(1))
        .skip(start + 1)
        .position(is_package)?;
    Some(start + position + 2)
}

/// One built-in pattern, split at its last slash.
#[derive(Clone, Copy, Debug)]
pub struct Builtin {
    pub text: &'static str,
    is_in_home: bool,
    parents: &'static [u8],
    last: &'static [u8],
}

/// A list of built-in patterns. Every name in a walk meets it, so they are grouped by how their
/// last component starts.
#[derive(Debug)]
pub struct Builtins {
    by_initial: BTreeMap<u8, Vec<Builtin>>,
    /// Those such as `*.pem`.
    suffixes: Vec<Builtin>,
    /// The home folder, folded.
    home: Option<Vec<u8>>,
}

impl Builtins {
    pub fn new(patterns: &[&'static str], home: Option<Vec<u8>>) -> Builtins {
        let mut by_initial: BTreeMap<u8, Vec<Builtin>> = BTreeMap::new();
        let mut suffixes = Vec::new();
        for builtin in patterns.iter().copied().map(Builtin::new) {
            match builtin.last[0] {
                b'*' => suffixes.push(builtin),
                initial => by_initial.entry(initial).or_default().push(builtin),
            }
        }
        Builtins {
            by_initial,
            suffixes,
            home,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Builtin> {
        self.by_initial.values().flatten().chain(&self.suffixes)
    }

    /// The patterns that match the end of `folded`, an absolute path.
    pub fn matching(&self, folded: &[u8]) -> impl Iterator<Item = &'static str> {
        let (parents, name) = split_last(folded);
        let group = name.first().and_then(|byte| self.by_initial.get(byte));
        let candidates = group.into_iter().flatten().chain(&self.suffixes);
        candidates
            .filter(move |builtin| builtin.matches(parents, name))
            .filter(move |builtin| self.holds_in(builtin, parents) && !is_template(name))
            .map(|builtin| builtin.text)
    }

    /// A pattern that starts with `~/` holds only at its place in the home folder.
    fn holds_in(&self, builtin: &Builtin, folder: &[u8]) -> bool {
        if !builtin.is_in_home {
            return true;
        }
        let Some(home) = &self.home else {
            return false;
        };
        let expected = components(home).chain(components(builtin.parents));
        expected.eq(components(folder))
    }
}

pub fn is_template(name: &[u8]) -> bool {
    let ends_with = |ending: &&str| name.ends_with(ending.as_bytes());
    name.starts_with(b".env.") && TEMPLATES.iter().any(ends_with)
}

impl Builtin {
    fn new(text: &'static str) -> Builtin {
        let (parents, last) = split_last(text.trim_start_matches("~/").as_bytes());
        Builtin {
            text,
            is_in_home: text.starts_with("~/"),
            parents,
            last,
        }
    }

    /// Whether a folded pattern spells this one out, as `certs/*.pem` and `ca.pem` do `*.pem`.
    pub fn is_named_by(&self, pattern: &[u8]) -> bool {
        let (parents, name) = split_last(pattern.strip_suffix(b"/").unwrap_or(pattern));
        self.matches(parents, name)
    }

    /// What follows the folder `name` in this pattern, if it has such a folder.
    pub fn after_folder(&self, name: &[u8]) -> Option<&'static str> {
        let index = components(self.parents).position(|folder| folder == name)?;
        self.text
            .trim_start_matches("~/")
            .splitn(index + 2, '/')
            .last()
    }

    fn matches(&self, parents: &[u8], name: &[u8]) -> bool {
        let name_matches = match self.last {
            [b'*', ending @ ..] => name.ends_with(ending),
            [start @ .., b'*'] => name.starts_with(start),
            whole => name == whole,
        };
        let mut above = components(parents).rev();
        name_matches
            && components(self.parents)
                .rev()
                .all(|wanted| above.next() == Some(wanted))
    }
}
